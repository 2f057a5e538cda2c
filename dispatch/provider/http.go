package provider

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ratewatch/ratewatch/dispatch"
)

const (
	maxReply       = 4 << 10  // bytes of a reply's body that are read
	maxReplyHeader = 64 << 10 // bytes
	maxIdle        = 1024     // connections kept for each transport
	maxRetryAfter  = 24 * time.Hour
	connectTimeout = 10 * time.Second
	// idleTimeout is under the five seconds after which common servers hang up. A request that
	// crosses such a hang-up would end as unknown.
	idleTimeout = 4 * time.Second
)

// Every request shares these header values.
var (
	jsonType  = []string{"application/json"}
	userAgent = []string{"ratewatch"}
)

var errNotURL = errors.New("want a URL that begins with https:// or http://")

// parseURL never repeats the text in its error, since a URL may be a secret.
func parseURL(text string) (*url.URL, error) {
	parsed, err := url.Parse(strings.TrimSpace(text))
	if err != nil || (parsed.Scheme != "https" && parsed.Scheme != "http") || parsed.Hostname() == "" {
		return nil, errNotURL
	}
	return parsed, nil
}

// endpoint is a URL and the way to reach it.
type endpoint struct {
	url       *url.URL
	transport *http.Transport
}

// operatorEndpoint trusts the URL, which comes from the configuration, and heeds HTTPS_PROXY.
func operatorEndpoint(text string) (*endpoint, error) {
	parsed, err := parseURL(text)
	if err != nil {
		return nil, err
	}
	transport := newTransport(&net.Dialer{Timeout: connectTimeout})
	transport.Proxy = http.ProxyFromEnvironment
	return &endpoint{url: parsed, transport: transport}, nil
}

func newTransport(dialer *net.Dialer) *http.Transport {
	return &http.Transport{
		DialContext:            dialer.DialContext,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		TLSHandshakeTimeout:    connectTimeout,
		IdleConnTimeout:        idleTimeout,
		MaxIdleConns:           maxIdle,
		MaxIdleConnsPerHost:    maxIdle,
		MaxResponseHeaderBytes: maxReplyHeader,
	}
}

// dialect is how one provider's refusals differ from another's.
type dialect struct {
	// outcomes holds the statuses that are not simply tried again.
	outcomes map[int]dispatch.Outcome
	// reason picks from a reply's body what is safe to show. A body may echo the URL or a secret.
	reason func(body []byte) string
}

// post sends JSON once and classifies what came of it. It goes to the transport directly, so that no
// redirect is followed.
func (e *endpoint) post(ctx context.Context, header http.Header, body []byte, speaks dialect) dispatch.Result {
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		// The transport takes a second connection only when the first carried nothing.
		GetConn:      func(string) { sent.Store(false) },
		WroteHeaders: func() { sent.Store(true) },
	})
	reply, err := e.transport.RoundTrip(e.request(ctx, header, body))
	if err != nil {
		return failure(err, sent.Load())
	}
	defer func() { _ = reply.Body.Close() }()
	if reply.StatusCode/100 == 2 {
		// The status is the verdict. Reading on only frees the connection for the next request.
		if reply.ContentLength != 0 {
			_, _ = io.CopyN(io.Discard, reply.Body, maxReply)
		}
		return dispatch.Result{Outcome: dispatch.OutcomeAccepted}
	}
	return speaks.classify(reply)
}

func (e *endpoint) request(ctx context.Context, header http.Header, body []byte) *http.Request {
	header["Content-Type"], header["User-Agent"] = jsonType, userAgent
	if user := e.url.User; user != nil {
		password, _ := user.Password()
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	request := http.Request{
		Method:        http.MethodPost,
		URL:           e.url,
		Header:        header,
		ContentLength: int64(len(body)),
		Body:          io.NopCloser(bytes.NewReader(body)),
		GetBody:       func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil },
	}
	return request.WithContext(ctx)
}

func (d dialect) classify(reply *http.Response) dispatch.Result {
	status := reply.StatusCode
	result := dispatch.Result{
		Outcome:    dispatch.OutcomeRetry,
		RetryAfter: retryAfter(reply.Header.Get("Retry-After"), time.Now()),
		Detail:     strings.TrimSpace("HTTP " + strconv.Itoa(status) + " " + http.StatusText(status)),
	}
	switch outcome, special := d.outcomes[status]; {
	case special:
		result.Outcome = outcome
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable && result.RetryAfter > 0:
		result.Outcome = dispatch.OutcomeThrottled
	case status/100 == 3:
		result.Detail += ": redirects are not followed"
	}
	body, _ := io.ReadAll(io.LimitReader(reply.Body, maxReply)) // a broken body costs only the reason
	if d.reason != nil {
		if reason := d.reason(body); reason != "" {
			result.Detail += ": " + clip(oneLine(reason), maxReason)
		}
	}
	return result
}

// retryAfter reads seconds, whole or not, or a date. It gives zero for anything else.
func retryAfter(header string, now time.Time) time.Duration {
	seconds, err := strconv.ParseFloat(header, 64)
	if err != nil {
		date, err := http.ParseTime(header)
		if err != nil {
			return 0
		}
		seconds = date.Sub(now).Seconds()
	}
	if seconds > 0 { // and so not NaN
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	return 0
}

// postJSON serves the providers whose rate is too low for encoding to matter.
func postJSON[T any](ctx context.Context, to *endpoint, payload T, speaks dialect) dispatch.Result {
	if to == nil {
		return refused(errNoDestination.Error())
	}
	body, err := json.Marshal(payload)
	if err != nil {
		return refused(err.Error())
	}
	return to.post(ctx, http.Header{}, body, speaks)
}
