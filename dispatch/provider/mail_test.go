package provider

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/http/httptest"
	"net/mail"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
)

type letter struct {
	to        []string
	text      []byte
	user      string
	encrypted bool
}

// postOffice is a real SMTP server. The mailbox that a letter is for decides how it is treated.
type postOffice struct {
	address     string
	roots       *x509.CertPool
	letters     chan letter
	connections atomic.Int32
	trusting    atomic.Bool // it no longer puts grey@example.com off
}

type visit struct {
	office *postOffice
	conn   *smtp.Conn
	letter
	hangUpOnReset bool
}

func startPostOffice(t *testing.T, security string) *postOffice {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	office := &postOffice{address: listener.Addr().String(), letters: make(chan letter, 64), roots: x509.NewCertPool()}
	server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
		office.connections.Add(1)
		return &visit{office: office, conn: conn}, nil
	}))
	if security != tlsNone {
		donor := httptest.NewTLSServer(nil) // for its certificate
		donor.Close()
		office.roots.AddCert(donor.Certificate())
		server.TLSConfig = &tls.Config{Certificates: donor.TLS.Certificates}
	}
	if security == tlsImplicit {
		listener = tls.NewListener(listener, server.TLSConfig)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return office
}

func (o *postOffice) provider(t *testing.T, more string) dispatch.Provider {
	provider := build(t, "smtp: {server: %q, from: Rates <rates@example.com>, %s}", o.address, more)
	provider.(*mailer).relay.tls.RootCAs = o.roots
	return provider
}

func (v *visit) AuthMechanisms() []string { return []string{sasl.Plain} }

func (v *visit) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, user, password string) error {
		if v.user = user; password != "right-password" {
			return &smtp.SMTPError{Code: 535, Message: password + " is wrong"}
		}
		return nil
	}), nil
}

func (v *visit) Logout() error { return nil }

func (v *visit) Mail(from string, _ *smtp.MailOptions) error { return rejections[from] }

var rejections = map[string]error{
	"nobody@example.com":  &smtp.SMTPError{Code: 550, EnhancedCode: smtp.EnhancedCode{5, 1, 1}, Message: "no such user"},
	"relayed@example.com": &smtp.SMTPError{Code: 550, EnhancedCode: smtp.EnhancedCode{5, 7, 1}, Message: "relaying denied"},
	"grey@example.com":    &smtp.SMTPError{Code: 451, EnhancedCode: smtp.EnhancedCode{4, 7, 1}, Message: "later"},
}

// Reset is called just after the reply to the dot, as well as for RSET.
func (v *visit) Reset() {
	if v.to = nil; v.hangUpOnReset {
		_ = v.conn.Conn().Close()
	}
}

func (v *visit) Rcpt(to string, _ *smtp.RcptOptions) error {
	if rejections[to] == nil || v.office.trusting.Load() && to == "grey@example.com" {
		v.to = append(v.to, to)
		return nil
	}
	return rejections[to]
}

func (v *visit) Data(content io.Reader) (err error) {
	v.text, err = io.ReadAll(content)
	_, v.encrypted = v.conn.TLSConnectionState()
	v.office.letters <- v.letter
	switch v.to[0] {
	case "drop@example.com":
		return v.conn.Conn().Close()
	case "hang@example.com":
		_, err = v.conn.Conn().Read(make([]byte, 1))
	case "reset@example.com":
		v.hangUpOnReset = true
	case "full@example.com":
		return &smtp.SMTPError{Code: 452, EnhancedCode: smtp.EnhancedCode{4, 3, 1}, Message: "disk full"}
	}
	return err
}

func (l letter) open(t *testing.T) (header mail.Header, subject, body string) {
	message, err := mail.ReadMessage(bytes.NewReader(l.text))
	require.NoError(t, err)
	subject, err = new(mime.WordDecoder).DecodeHeader(message.Header.Get("Subject"))
	require.NoError(t, err)
	text, err := io.ReadAll(quotedprintable.NewReader(message.Body))
	require.NoError(t, err)
	return message.Header, subject, strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestMailToAWatcherHasOneClickUnsubscribe(t *testing.T) {
	office := startPostOffice(t, tlsNone)
	message := toWatcher("W1 <w1@example.com>")
	message.Watcher.Unsubscribe = "https://example.com/unsubscribe/token"
	accept(t, office.provider(t, "to: oncall@example.com"), message)

	got := <-office.letters
	require.Equal(t, []string{"w1@example.com"}, got.to)
	header, subject, body := got.open(t)
	require.Equal(t, "burst: 4 requests in 1s on orders", subject)
	require.Equal(t, "<msg_1@example.com>", header.Get("Message-ID"))
	require.Equal(t, "<https://example.com/unsubscribe/token>", header.Get("List-Unsubscribe"))
	require.Equal(t, "List-Unsubscribe=One-Click", header.Get("List-Unsubscribe-Post"))
	require.Equal(t, subject+"\n\nLimit: 3 in 1s\nRunbook: https://example.com/runbook\n\nhttps://example.com/console?alert=7&plot=1\n\n"+
		"To stop these messages: https://example.com/unsubscribe/token\n", body)
}

func TestMailKeepsTextAsText(t *testing.T) {
	office := startPostOffice(t, tlsNone)
	provider, message := office.provider(t, "to: oncall@example.com"), firing()
	message.Event.Summary = hostile
	accept(t, provider, message)
	header, subject, _ := (<-office.letters).open(t)
	require.Empty(t, header.Get("Bcc"))
	require.Contains(t, subject, "Bcc: thief@example.com")
	require.Contains(t, subject, "?utf-8?q?x?=")
	require.Contains(t, header.Get("Content-Type"), "text/plain")

	for _, address := range []string{"w1@example.com\r\nRCPT TO:<thief@example.com>", "w1@example.com, thief@example.com"} {
		require.Equal(t, dispatch.OutcomeRefused, send(t, provider, toWatcher(address)).Outcome)
	}
	require.Empty(t, office.letters)
}

func TestMailOutcomes(t *testing.T) {
	provider := startPostOffice(t, tlsNone).provider(t, "")
	for _, c := range []struct {
		mailbox string
		want    dispatch.Outcome
	}{
		{"nobody", dispatch.OutcomeGone},
		{"relayed", dispatch.OutcomeRefused},
		{"grey", dispatch.OutcomeRetry},
		{"full", dispatch.OutcomeRetry},
		{"drop", dispatch.OutcomeUnknown},
		{"reset", dispatch.OutcomeAccepted},
		{"w1", dispatch.OutcomeAccepted}, // although the last connection was left dead
	} {
		result := send(t, provider, toWatcher(c.mailbox+"@example.com"))
		require.Equal(t, c.want, result.Outcome, "%s: %s", c.mailbox, result.Detail)
		time.Sleep(5 * time.Millisecond) // lets the connection be offered again
	}
}

func TestSilenceAfterTheDotIsUnknown(t *testing.T) {
	office := startPostOffice(t, tlsNone)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-office.letters
		cancel()
	}()
	require.Equal(t, dispatch.OutcomeUnknown, office.provider(t, "").Send(ctx, toWatcher("hang@example.com")).Outcome)
}

func TestOneDeadMailboxDoesNotStopTheOthers(t *testing.T) {
	office := startPostOffice(t, tlsNone)
	require.Equal(t, dispatch.Result{Outcome: dispatch.OutcomeAccepted, Detail: "1 of 2 recipients were refused: SMTP 550 5.1.1 no such user"},
		send(t, office.provider(t, "to: [nobody@example.com, w1@example.com]"), firing()))
	require.Equal(t, []string{"w1@example.com"}, (<-office.letters).to)
	require.Equal(t, dispatch.OutcomeRetry, send(t, office.provider(t, "to: [nobody@example.com, grey@example.com]"), firing()).Outcome)
}

func TestAMailboxThatIsPutOffIsTriedAgainByItself(t *testing.T) {
	office := startPostOffice(t, tlsNone)
	provider := office.provider(t, "to: [grey@example.com, nobody@example.com, w1@example.com]")
	for range 2 {
		require.Equal(t, dispatch.OutcomePartial, send(t, provider, firing()).Outcome)
	}
	office.trusting.Store(true)
	accept(t, provider, firing())
	require.Equal(t, []string{"w1@example.com"}, (<-office.letters).to)
	require.Equal(t, []string{"grey@example.com"}, (<-office.letters).to)
	require.Empty(t, office.letters)
}

func TestAMailboxThatIsAlwaysPutOffHoldsUpTheOthersOnlyOnce(t *testing.T) {
	late, start, to := newDeferrals(), time.Now(), []*mail.Address{{Address: "grey@example.com"}, {Address: "w1@example.com"}}
	attempt := func(id string, after time.Duration, deferred ...*mail.Address) dispatch.Outcome {
		return late.attempt(id, to, start.Add(after), func([]*mail.Address) relayed { return relayed{byMailbox: true, deferred: deferred} }).Outcome
	}
	require.Equal(t, dispatch.OutcomePartial, attempt("1", 0, to[0]))
	require.Equal(t, dispatch.OutcomeAccepted, attempt("1", deferralPatience, to[0]))
	require.Equal(t, dispatch.OutcomeAccepted, attempt("2", deferralPatience, to[0]))
	require.Equal(t, dispatch.OutcomePartial, attempt("3", deferralPatience, to...), "each mailbox has its own patience")
	require.Equal(t, dispatch.OutcomeAccepted, attempt("4", deferralPatience))
	require.Equal(t, dispatch.OutcomePartial, attempt("5", deferralPatience, to[0]), "it has taken a message since")
	require.Equal(t, dispatch.OutcomePartial, attempt("6", 2*deferralMemory, to[0]))
}

func TestMailSignsInOverTLS(t *testing.T) {
	for _, security := range []string{tlsStart, tlsImplicit} {
		office := startPostOffice(t, security)
		accept(t, office.provider(t, "to: w1@example.com, username: me, password: right-password, tls: "+security), firing())
		got := <-office.letters
		require.True(t, got.encrypted)
		require.Equal(t, "me", got.user)

		result := send(t, office.provider(t, "to: w1@example.com, username: me, password: other-password, tls: "+security), firing())
		require.Equal(t, dispatch.OutcomeRetry, result.Outcome)
		require.Contains(t, result.Detail, "535")
		require.NotContains(t, result.Detail, "other-password")
	}
}

func TestStartTLSIsNeverSkipped(t *testing.T) {
	office := startPostOffice(t, tlsNone)
	require.Contains(t, send(t, office.provider(t, "to: w1@example.com, tls: starttls"), firing()).Detail, "does not support STARTTLS")
	require.Empty(t, office.letters)
}

func TestMailReusesConnections(t *testing.T) {
	office := startPostOffice(t, tlsNone)
	provider := office.provider(t, "to: w1@example.com")
	for range 50 {
		accept(t, provider, firing())
	}
	require.Less(t, office.connections.Load(), int32(25))
}

func TestARefusedSenderDoesNotMarkTheWatcherGone(t *testing.T) {
	provider := build(t, "smtp: {server: %q, from: nobody@example.com}", startPostOffice(t, tlsNone).address)
	require.Equal(t, refused("SMTP 550 5.1.1 no such user"), send(t, provider, toWatcher("w1@example.com")))
}

func TestTheLongestUnsubscribeLinkFitsSMTPsLines(t *testing.T) {
	office, message := startPostOffice(t, tlsNone), toWatcher("w1@example.com")
	message.Watcher.Unsubscribe = "https://example.com/" + strings.Repeat("t", 1100)
	accept(t, office.provider(t, ""), message)
	got := <-office.letters
	for line := range bytes.Lines(got.text) {
		require.LessOrEqual(t, len(line), 1000)
	}
	header, _, _ := got.open(t)
	require.Equal(t, "<"+message.Watcher.Unsubscribe+">", strings.ReplaceAll(header.Get("List-Unsubscribe"), " ", ""))
}
