package provider

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/mail"
	"net/netip"
	"net/textproto"
	"regexp"
	"strconv"
	"strings"
	"time"

	gomail "github.com/wneessen/go-mail"
	"github.com/wneessen/go-mail/smtp"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
)

const (
	tlsStart    = "starttls"
	tlsImplicit = "implicit"
	tlsNone     = "none"

	// smtpPatience is the library's own deadline. The attempt's context ends a conversation sooner.
	smtpPatience = 10 * time.Minute
)

// noSuchMailbox matches the enhanced codes of RFC 3463 that blame the recipient, not us or the relay.
var noSuchMailbox = regexp.MustCompile(`^SMTP 5\d\d 5\.1\.(1|2|3|6|10)\b`)

// relay holds conversations with one SMTP server.
type relay struct {
	host, security     string
	port               int
	username, password string
	tls                *tls.Config
	// idle passes a connection from a sender that has finished with it to the next.
	idle chan *conversation
}

type conversation struct {
	socket net.Conn
	client *smtp.Client
}

// relayed is what came of one conversation.
type relayed struct {
	dispatch.Result
	byMailbox bool            // it rests on the answers for each mailbox, and not on a failure of the whole
	deferred  []*mail.Address // if so, those that may take the message later
}

func newRelay(s *SMTP) (*relay, error) {
	host, portText, err := net.SplitHostPort(s.Server)
	if err != nil {
		host, portText = s.Server, "587"
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 || host == "" || strings.ContainsAny(host, "/@ ") {
		return nil, strict.Errorf("server", "want the relay's host and port, such as smtp.example.com:587")
	}
	r := &relay{
		host: host, port: int(port), username: s.Username, password: s.Password,
		security: cmp.Or(strings.ToLower(s.TLS), defaultSecurity(host, port)),
		tls:      &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12},
		idle:     make(chan *conversation),
	}
	switch {
	case r.security != tlsStart && r.security != tlsImplicit && r.security != tlsNone:
		return nil, strict.Errorf("tls", "%q is none of starttls, implicit and none", s.TLS)
	case (s.Username == "") != (s.Password == ""):
		return nil, strict.Errorf("password", "give both username and password, or neither")
	case s.Password != "" && r.security == tlsNone && !isLoopback(host):
		return nil, strict.Errorf("tls", "the password would cross the network in the clear: use starttls or implicit")
	}
	return r, nil
}

func defaultSecurity(host string, port uint64) string {
	switch {
	case port == 465:
		return tlsImplicit
	case isLoopback(host):
		return tlsNone
	default:
		return tlsStart
	}
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && address.IsLoopback())
}

func (r *relay) send(ctx context.Context, from *mail.Address, to []*mail.Address, letter *gomail.Msg) relayed {
	talk := &conversation{}
	select {
	case talk = <-r.idle:
		if !talk.during(ctx, func() bool { return talk.client.UpdateDeadline(smtpPatience) == nil && talk.client.Reset() == nil }) {
			talk = &conversation{}
		}
	default:
	}
	if talk.client == nil {
		if err := r.dial(ctx, talk); err != nil {
			// Even a 5xx here is about the relay or our settings, which can be mended, and not about the message.
			return relayed{Outcome: dispatch.OutcomeRetry, Detail: "not sent: " + r.explain(cmp.Or(ctx.Err(), err))}
		}
	}
	var result relayed
	if talk.during(ctx, func() bool {
		result = r.transact(ctx, talk.client, from, to, letter)
		return result.Outcome == dispatch.OutcomeAccepted
	}) {
		go r.keep(talk)
	}
	return result
}

// during runs a step that the context can interrupt, and hangs up unless the connection is still good.
func (c *conversation) during(ctx context.Context, step func() bool) bool {
	stop := context.AfterFunc(ctx, func() { _ = c.socket.Close() })
	good := step()
	if !stop() || !good {
		_ = c.socket.Close()
		return false
	}
	return true
}

// keep offers the connection for a while, as TLS and signing in cost far more than a message.
func (r *relay) keep(talk *conversation) {
	select {
	case r.idle <- talk:
	case <-time.After(time.Second):
		_ = talk.client.UpdateDeadline(time.Second)
		_ = talk.client.Quit()
		_ = talk.socket.Close()
	}
}

func (r *relay) dial(ctx context.Context, talk *conversation) (err error) {
	dialer := net.Dialer{Timeout: connectTimeout}
	if talk.socket, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(r.host, strconv.Itoa(r.port))); err != nil {
		return err
	}
	stream, policy := talk.socket, gomail.NoTLS
	switch r.security {
	case tlsImplicit:
		stream = tls.Client(stream, r.tls)
	case tlsStart:
		policy = gomail.TLSMandatory
	}
	options := []gomail.Option{
		gomail.WithTLSPolicy(policy), gomail.WithTLSConfig(r.tls), gomail.WithTimeout(smtpPatience),
		gomail.WithDialContextFunc(func(context.Context, string, string) (net.Conn, error) { return stream, nil }),
	}
	if r.username != "" {
		options = append(options, gomail.WithUsername(r.username), gomail.WithPassword(r.password),
			gomail.WithOpportunisticSMTPAuth(gomail.SMTPAuthPlain, gomail.SMTPAuthLogin))
	}
	talk.during(ctx, func() bool {
		var greeter *gomail.Client
		if greeter, err = gomail.NewClient(r.host, options...); err == nil {
			talk.client, err = greeter.DialToSMTPClientWithContext(ctx)
		}
		return err == nil
	})
	return err
}

// transact stands in for the library's Send, which gives up on every recipient when one is refused.
// It ends with the reply to the final dot, so nothing that goes wrong later can undo an acceptance.
func (r *relay) transact(ctx context.Context, client *smtp.Client, from *mail.Address, to []*mail.Address, letter *gomail.Msg) relayed {
	if err := client.Mail(envelope(from)); err != nil {
		return relayed{Result: r.classify(ctx, err, false)}
	}
	var rejections []error
	result := relayed{byMailbox: true}
	for _, recipient := range to {
		if err := client.Rcpt(envelope(recipient)); err != nil {
			if rejections = append(rejections, err); r.classify(ctx, err, false).Outcome != dispatch.OutcomeRefused {
				result.deferred = append(result.deferred, recipient)
			}
		}
	}
	if len(rejections) == len(to) {
		result.Result = r.classifyRejections(ctx, rejections)
		return result
	}
	content, err := client.Data()
	if err == nil {
		_, err = letter.WriteTo(content)
	}
	if err != nil {
		return relayed{Result: r.classify(ctx, err, false)}
	}
	if err := content.Close(); err != nil {
		return relayed{Result: r.classify(ctx, err, true)}
	}
	if result.Outcome = dispatch.OutcomeAccepted; len(rejections) > 0 {
		result.Detail = fmt.Sprintf("%d of %d recipients were refused: %s", len(rejections), len(to), r.explain(rejections[0]))
	}
	return result
}

// classifyRejections gives up only if every recipient was refused for good.
func (r *relay) classifyRejections(ctx context.Context, rejections []error) (result dispatch.Result) {
	for _, rejection := range rejections {
		if result = r.classify(ctx, rejection, false); result.Outcome != dispatch.OutcomeRefused {
			return result
		}
	}
	if noSuchMailbox.MatchString(result.Detail) {
		result.Outcome = dispatch.OutcomeGone
	}
	return result
}

func envelope(address *mail.Address) string {
	return (&mail.Address{Address: address.Address}).String()
}

func (r *relay) classify(ctx context.Context, err error, afterDot bool) dispatch.Result {
	var reply *textproto.Error
	if !errors.As(err, &reply) {
		return failure(cmp.Or(ctx.Err(), err), afterDot)
	}
	result := dispatch.Result{Outcome: dispatch.OutcomeRetry, Detail: r.explain(err)}
	switch {
	case reply.Code == 421:
		result.Outcome = dispatch.OutcomeThrottled
	case reply.Code >= 500:
		result.Outcome = dispatch.OutcomeRefused
	}
	return result
}

// explain quotes the relay and the library, whose words the operator needs. The relay's name is no secret.
func (r *relay) explain(err error) string {
	text := err.Error()
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		text = fmt.Sprintf("SMTP %d %s", reply.Code, reply.Msg)
	}
	if r.password != "" {
		text = strings.ReplaceAll(text, r.password, "…")
	}
	return clip(oneLine(text), maxReason)
}
