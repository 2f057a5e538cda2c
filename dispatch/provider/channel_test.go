package provider

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
	"github.com/ratewatch/ratewatch/internal/strict"
)

func TestBadSettingsNameTheFieldAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "channel out needs one of webhook",
		"webhook: {}\nslack: {}":               "line 3: slack: the channel already has webhook",
		"webhook: {url: example.com/hush}":     "line 2: webhook.url: want a URL that begins with https://",
		"webhook: {secret: whsec_hush!}":       "webhook.secret: what follows whsec_ must be base64",
		"webhook: {secret: ''}":                "webhook.secret: the secret is empty",
		"webhook: {headers: {a: hush}}":        "webhook.headers: they go only to the channel's own url",
		"webhook: {allow_networks: [office]}":  `webhook.allow_networks[0]: "office" is not a network`,
		"slack: {template: {title: '{{.Su'}}":  "slack.template.title: title:1: unclosed action",
		"pagerduty: {routing_key: a hush}":     "pagerduty.routing_key: want the integration key",
		"smtp: {from: a@example.com}":          "smtp.server: want the relay's host and port",
		"smtp: {server: example.com}":          "smtp.from: want one mail address",
		"smtp: {server: example.com, tls: on}": "smtp.tls: ",
		"alertmanager: {}":                     "alertmanager.url: missing",

		"webhook: {url: 'http://example.com', headers: {idempotency-key: hush}}": "webhook.headers.idempotency-key: this header cannot be set",
		"slack: {template: {body: '{{if .Resolved}}{{.Headline}}{{end}}'}}":      "can't evaluate field Headline",
		"smtp: {server: example.com, tls: none, username: me, password: hush}":   "smtp.tls: the password would cross the network in the clear",
		"alertmanager: {url: 'http://example.com', labels: {a-b: c}}":            `alertmanager.labels: "a-b" is not a label's name`,
	} {
		err := strict.Decode([]byte("name: out\n"+text), &Channel{}, nil)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hush")
	}
}

func TestWhoIsNotifiedByDefault(t *testing.T) {
	for text, want := range map[string][2]bool{
		"webhook: {url: 'https://example.com'}":                               {true, true},
		"slack: {url: 'https://example.com'}":                                 {true, true},
		"alertmanager: {url: 'https://example.com'}":                          {true, true},
		"smtp: {server: example.com, from: a@example.com, to: b@example.com}": {true, true},
		"pagerduty: {routing_key: abc}":                                       {true, false},
		"webhook: {}":                                                         {false, false},
		"smtp: {server: example.com, from: a@example.com}":                    {false, false},
	} {
		channel := settings(t, "%s", text)
		require.Equal(t, want, [2]bool{channel.NotifiedByDefault(dispatch.Critical), channel.NotifiedByDefault(dispatch.Bulk)}, text)
	}
}

func TestWatchersAreCheckedWithoutTheNetwork(t *testing.T) {
	for _, c := range []struct{ channel, address, secret, want string }{
		{"webhook: {}", "https://example.com/hook", markedSecret, ""},
		{"webhook: {}", "https://example.com/hook", "whsec_!", "secret: "},
		{"webhook: {}", "file:///etc/hostname", "", "address: want a URL"},
		{"webhook: {}", "http://10.0.0.1/", "", "allow_networks"},
		{"webhook: {allow_networks: 10.0.0.0/8}", "http://10.0.0.1/", "", ""},
		{"webhook: {url: 'https://example.com'}", "any text", "", ""},
		{"webhook: {}", "https://example.com:9000/", "", "address: a public address must be on port"},
		{"webhook: {}", "http://localhost/", "", "address: on a private network"},
		{"webhook: {allow_networks: 127.0.0.1}", "http://localhost:9000/", "", ""},
		{"slack: {}", "#general", "", "address: want a URL"},
		{"pagerduty: {}", "w1@example.com", "", "address: want the integration key"},
		{"smtp: {server: example.com, from: a@example.com}", "w1", "", "address: want one mail address"},
	} {
		built, err := settings(t, "%s", c.channel).Build()
		require.NoError(t, err)
		if err := built.CheckWatcher(c.address, c.secret); c.want == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, c.want)
		}
	}
}
