package provider

import (
	"context"
	"errors"
	"net/mail"
	"strings"
	"time"

	gomail "github.com/wneessen/go-mail"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
)

// SMTP sends plain-text mail through a relay. A watcher's address is a mailbox.
type SMTP struct {
	// Server is the relay, as host:port. The default port is 587.
	Server string `yaml:"server"`
	// TLS is starttls, implicit or none. The default is implicit on port 465, none on loopback, and otherwise starttls.
	TLS string `yaml:"tls"`
	// Username signs in to the relay. The default is not to sign in.
	Username string `yaml:"username"`
	// Password goes with Username.
	Password string `yaml:"password"`
	// From is the sender, such as "Rate alerts <alerts@example.com>".
	From string `yaml:"from"`
	// To lists the channel's own recipients. Without it, the channel serves only watchers.
	To []string `yaml:"to"`
	// Template rewords the subject and the body.
	Template Template `yaml:"template"`
}

const maxSubject = 400 // bytes

var errNotMailbox = errors.New("want one mail address, such as name@example.com")

type mailer struct {
	relay   *relay
	from    *mail.Address
	to      []*mail.Address
	wording wording
	late    *deferrals
}

func (s *SMTP) build() (_ sender, err error) {
	built := &mailer{late: newDeferrals()}
	if built.relay, err = newRelay(s); err != nil {
		return nil, err
	}
	if built.from, err = parseMailbox(s.From); err != nil {
		return nil, strict.In("from", err)
	}
	for i, text := range s.To {
		to, err := mail.ParseAddressList(text)
		if err != nil {
			return nil, strict.At("to", i, errNotMailbox)
		}
		built.to = append(built.to, to...)
	}
	built.wording, err = s.Template.parse()
	return built, err
}

func parseMailbox(text string) (*mail.Address, error) {
	address, err := mail.ParseAddress(text)
	if err != nil {
		return nil, errNotMailbox
	}
	return address, nil
}

func (m *mailer) traits() dispatch.Traits {
	return dispatch.Traits{
		DefaultRate: dispatch.Rate{Count: 10, Per: time.Second}, Storm: dispatch.StormDigest,
		Watchers: true,
		CheckWatcher: func(address, _ string) error {
			_, err := parseMailbox(address)
			return blameAddress(err)
		},
	}
}

func (m *mailer) Send(ctx context.Context, message *dispatch.Message) dispatch.Result {
	to := m.to
	if message.Watcher != nil {
		address, err := parseMailbox(message.Watcher.Address)
		if err != nil {
			return refused(blameAddress(err).Error())
		}
		to = []*mail.Address{address}
	}
	if len(to) == 0 {
		return refused(errNoDestination.Error())
	}
	return m.late.attempt(message.ID, to, time.Now(), func(owed []*mail.Address) relayed {
		return m.relay.send(ctx, m.from, owed, m.compose(message, to))
	})
}

func (m *mailer) compose(message *dispatch.Message, to []*mail.Address) *gomail.Msg {
	v := newView(message)
	title, body := m.wording.render(v)
	paragraphs := []string{title, body, v.Link}

	letter := gomail.NewMsg(gomail.WithNoDefaultUserAgent())
	letter.FromMailAddress(m.from)
	letter.ToMailAddress(to...)
	// A mail reader would decode =?...?= in the subject, and show other text than was there.
	letter.Subject(clip(strings.ReplaceAll(title, "=?", "= ?"), maxSubject))
	letter.SetMessageIDWithValue(message.ID + m.from.Address[strings.LastIndexByte(m.from.Address, '@'):])
	letter.SetGenHeader("Auto-Submitted", "auto-generated")
	if watcher := message.Watcher; watcher != nil && watcher.Unsubscribe != "" {
		letter.SetGenHeaderPreformatted(gomail.HeaderListUnsubscribe, "<"+fold(watcher.Unsubscribe)+">")
		letter.SetListUnsubscribePost()
		paragraphs = append(paragraphs, "To stop these messages: "+watcher.Unsubscribe)
	}
	var text strings.Builder
	for _, paragraph := range paragraphs {
		if paragraph != "" {
			text.WriteString(paragraph + "\n\n")
		}
	}
	letter.SetBodyString(gomail.TypeTextPlain, strings.TrimSuffix(text.String(), "\n"))
	return letter
}

// fold keeps a long URL within SMTP's limit on a line. Readers ignore the white space (RFC 2369).
func fold(url string) string {
	const width = 900
	if len(url) <= width {
		return url
	}
	return url[:width] + "\r\n " + fold(url[width:])
}
