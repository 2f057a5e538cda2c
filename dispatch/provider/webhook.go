package provider

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
)

// Webhook sends signed JSON, as Standard Webhooks says.
type Webhook struct {
	// URL gets every message, watchers' too. Without it, each watcher's own address is called.
	URL string `yaml:"url"`
	// Secret signs each request: whsec_ and base64, or plain text. List two while changing it.
	// Without one, only watchers who have a secret of their own get a signature.
	Secret []string `yaml:"secret"`
	// Headers are added to requests to URL, and never to a watcher's address. The default is none.
	Headers map[string]string `yaml:"headers"`
	// AllowNetworks lists the private networks that a watcher's address may be on. The default is none.
	AllowNetworks []Network `yaml:"allow_networks"`
}

// The standard has a sender try again after any failure but 410, and slow down after a gateway's.
var webhookDialect = dialect{outcomes: map[int]dispatch.Outcome{
	http.StatusGone:           dispatch.OutcomeGone,
	http.StatusBadGateway:     dispatch.OutcomeThrottled,
	http.StatusGatewayTimeout: dispatch.OutcomeThrottled,
}}

// ownHeaders are those that the sender or its transport sets. With Idempotency-Key, net/http would
// send a request a second time by itself.
var ownHeaders = []string{
	"Content-Length", "Content-Type", "Host", "Idempotency-Key", "User-Agent",
	"Webhook-Id", "Webhook-Signature", "Webhook-Timestamp", "X-Idempotency-Key",
}

type webhook struct {
	own     *endpoint // nil when watchers are called
	guard   *guard
	keys    keyring
	headers http.Header
}

func (s *Webhook) build() (_ sender, err error) {
	w := &webhook{guard: newGuard(s.AllowNetworks), headers: http.Header{}}
	if s.URL != "" {
		if w.own, err = operatorEndpoint(s.URL); err != nil {
			return nil, strict.In("url", err)
		}
	} else if len(s.Headers) > 0 {
		return nil, strict.Errorf("headers", "they go only to the channel's own url, and it has none")
	}
	if w.keys, err = parseSecrets(s.Secret...); err != nil {
		return nil, strict.In("secret", err)
	}
	for name, value := range s.Headers {
		if err := checkHeader(name, value); err != nil {
			return nil, strict.In("headers", strict.In(name, err))
		}
		w.headers.Set(name, value)
	}
	return w, nil
}

func checkHeader(name, value string) error {
	switch {
	case !httpguts.ValidHeaderFieldName(name):
		return errors.New("not a header's name")
	case !httpguts.ValidHeaderFieldValue(value):
		return errors.New("the value has a line break or another control character")
	case slices.Contains(ownHeaders, http.CanonicalHeaderKey(name)):
		return errors.New("this header cannot be set")
	default:
		return nil
	}
}

func (w *webhook) traits() dispatch.Traits {
	return dispatch.Traits{
		DefaultRate: dispatch.Rate{Count: 100, Per: time.Second}, Deduplicates: true,
		Watchers: true, CheckWatcher: w.checkWatcher,
	}
}

func (w *webhook) checkWatcher(address, secret string) error {
	if secret != "" {
		if _, err := parseSecret(secret); err != nil {
			return fmt.Errorf("secret: %w", err)
		}
	}
	if w.own != nil {
		return nil // the address means something only to the receiver
	}
	return w.guard.checkWatcher(address, secret)
}

func (w *webhook) Send(ctx context.Context, message *dispatch.Message) dispatch.Result {
	to, keys, err := w.recipient(message.Watcher)
	if err != nil {
		return refused(err.Error())
	}
	body, now := webhookBody(message), time.Now()
	values := [...]string{message.ID, strconv.FormatInt(now.Unix(), 10), keys.sign(message.ID, now, body)}
	header := http.Header{"Webhook-Id": values[0:1:1], "Webhook-Timestamp": values[1:2:2]}
	if len(keys) > 0 {
		header["Webhook-Signature"] = values[2:]
	}
	maps.Copy(header, w.headers)
	result := to.post(ctx, header, body, webhookDialect)
	if result.Outcome == dispatch.OutcomeGone && w.own != nil {
		result.Outcome = dispatch.OutcomeRefused // it is the channel's URL that is gone, not a watcher's address
	}
	return result
}

func (w *webhook) recipient(watcher *dispatch.Recipient) (to *endpoint, keys keyring, err error) {
	to, keys = w.own, w.keys
	if watcher != nil && watcher.Secret != "" {
		if keys, err = parseSecret(watcher.Secret); err != nil {
			return nil, nil, err
		}
	}
	switch {
	case to != nil:
	case watcher == nil:
		err = errNoDestination
	default:
		to, err = w.guard.endpoint(watcher.Address)
	}
	return to, keys, err
}

// webhookBody splices the watcher into the event's data, which is already JSON and the same for millions.
func webhookBody(message *dispatch.Message) []byte {
	event, watcher := message.Event, message.Watcher
	data := bytes.TrimSpace(event.Data)
	if len(data) == 0 {
		data = []byte("{}")
	}
	size := len(event.Type) + len(data) + 96
	if watcher != nil {
		size += len(watcher.ID) + len(watcher.Address)
	}
	body := appendString(append(make([]byte, 0, size), `{"type":`...), event.Type)
	body = event.Time.UTC().AppendFormat(append(body, `,"timestamp":"`...), "2006-01-02T15:04:05.000Z")
	body = append(body, `","data":`...)
	if watcher == nil || data[0] != '{' {
		return append(append(body, data...), '}')
	}
	fields := bytes.TrimSpace(data[:len(data)-1])
	if body = append(body, fields...); len(fields) > 1 {
		body = append(body, ',')
	}
	body = appendString(append(body, `"watcher":`...), watcher.ID)
	body = appendString(append(body, `,"address":`...), watcher.Address)
	return append(body, "}}"...)
}

func appendString(body []byte, text string) []byte {
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		quoted, _ := json.Marshal(text) // a string always encodes
		return append(body, quoted...)
	}
	return append(append(append(body, '"'), text...), '"')
}
