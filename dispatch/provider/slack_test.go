package provider

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/dispatch"
)

type slackPost struct {
	Text   string
	Blocks []struct {
		Type string
		Text struct {
			Type, Text string
			Emoji      *bool
			Verbatim   *bool
		}
	}
}

// likeSlack refuses what Slack's block reference forbids.
func likeSlack(w http.ResponseWriter, _ *http.Request, body []byte) {
	var post slackPost
	valid := json.Unmarshal(body, &post) == nil && post.Text != "" && len(post.Blocks) <= 50
	for _, block := range post.Blocks {
		size, plain := utf8.RuneCountInString(block.Text.Text), block.Text.Type == "plain_text"
		valid = valid && size > 0 && size <= 3000 && (block.Type != "header" || plain && size <= 150) &&
			(plain && block.Text.Verbatim == nil || !plain && block.Text.Emoji == nil)
	}
	if !valid {
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, "invalid_blocks")
		return
	}
	_, _ = io.WriteString(w, "ok")
}

func slackTexts(t *testing.T, request received) (texts []string) {
	for _, block := range decode[slackPost](t, request.body).Blocks {
		texts = append(texts, block.Text.Type+" "+block.Text.Text)
	}
	return texts
}

func TestSlackMessage(t *testing.T) {
	url, requests := receiver(t, likeSlack)
	provider := build(t, "slack: {url: %q, mention: <!here>, allow_networks: 127.0.0.1}", url)
	accept(t, provider, firing())
	require.Equal(t, []string{
		"plain_text burst: 4 requests in 1s on orders",
		"mrkdwn <!here>",
		"plain_text Limit: 3 in 1s\nRunbook: https://example.com/runbook",
		"mrkdwn <https://example.com/console?alert=7&amp;plot=1|Details>  <https://example.com/runbook|Runbook>",
	}, slackTexts(t, <-requests))

	accept(t, provider, resolved())
	require.NotContains(t, slackTexts(t, <-requests), "mrkdwn <!here>")

	for data, mentions := range map[string]bool{`{"opened":0,"repeated":0,"closed":9}`: false, `{"opened":1,"repeated":0,"closed":9}`: true} {
		digest := firing()
		digest.Event.Type, digest.Event.Phase, digest.Event.Data = dispatch.TypeDigest, "", []byte(data)
		accept(t, provider, digest)
		require.Equal(t, mentions, slices.Contains(slackTexts(t, <-requests), "mrkdwn <!here>"), data)
	}

	theirs, theirRequests := receiver(t, likeSlack)
	accept(t, provider, toWatcher(theirs))
	require.NotContains(t, slackTexts(t, <-theirRequests), "mrkdwn <!here>")
	require.Empty(t, requests)
}

func TestSlackKeepsTextAsText(t *testing.T) {
	url, requests := receiver(t, likeSlack)
	message := firing()
	message.Event.Content = dispatch.Content{Summary: hostile, Link: "javascript:alert(1)", Details: []dispatch.Detail{
		{Name: "Request", Text: "https://example.com/from-a-client"}, {Name: "Route", Text: hostile + strings.Repeat("<", 5000)},
	}}
	accept(t, build(t, "slack: {url: %q}", url), message)

	post := decode[slackPost](t, (<-requests).body)
	require.Equal(t, "&lt;!channel&gt; &lt;https://example.com|pay&gt; &amp; *now*  Bcc: thief@example.com  =?utf-8?q?x?=", post.Text)
	for _, block := range post.Blocks {
		require.Equal(t, "plain_text", block.Text.Type)
		require.NotContains(t, block.Text.Text, "<")
	}
	require.True(t, strings.HasSuffix(post.Blocks[1].Text.Text, "&lt;…"))
}

func TestSlackTakesALongTitleAndNoDetails(t *testing.T) {
	url, _ := receiver(t, likeSlack)
	message := firing()
	message.Event.Content = dispatch.Content{Summary: strings.Repeat("é", 4000)}
	accept(t, build(t, "slack: {url: %q}", url), message)
}

func TestSlackReplies(t *testing.T) {
	for _, c := range []struct {
		status           int
		retryAfter, body string
		want             dispatch.Result
	}{
		{400, "", "invalid_payload", dispatch.Result{Outcome: dispatch.OutcomeRefused, Detail: "HTTP 400 Bad Request: invalid_payload"}},
		{403, "", "action_prohibited", dispatch.Result{Outcome: dispatch.OutcomeRefused, Detail: "HTTP 403 Forbidden: action_prohibited"}},
		{404, "", "channel_not_found", dispatch.Result{Outcome: dispatch.OutcomeGone, Detail: "HTTP 404 Not Found: channel_not_found"}},
		{410, "", "channel_is_archived", dispatch.Result{Outcome: dispatch.OutcomeGone, Detail: "HTTP 410 Gone: channel_is_archived"}},
		{429, "30", "", dispatch.Result{Outcome: dispatch.OutcomeThrottled, RetryAfter: 30 * time.Second, Detail: "HTTP 429 Too Many Requests"}},
		{500, "", "<h1>/services/secret</h1>", dispatch.Result{Outcome: dispatch.OutcomeRetry, Detail: "HTTP 500 Internal Server Error"}},
	} {
		url, _ := receiver(t, replying(c.status, c.retryAfter, c.body))
		require.Equal(t, c.want, send(t, build(t, "slack: {url: %q}", url), firing()))
	}
}

func TestTemplates(t *testing.T) {
	url, requests := receiver(t, likeSlack)
	provider := build(t, `
slack:
  url: %q
  template:
    title: '{{if .Resolved}}OK{{else}}ALARM{{end}} {{.Labels.rule}}{{.Labels.customer}}'
    body: '{{.Data "count"}} on {{.Data "subject" "route"}}{{.Data "no" "such"}}{{(index .Details 1).Text}}'`, url)
	message := firing()
	accept(t, provider, message)
	require.Equal(t, []string{"plain_text ALARM burst", "plain_text 4 on ordershttps://example.com/runbook"}, slackTexts(t, <-requests)[:2])

	message.Event.Details = message.Event.Details[:1]
	accept(t, provider, message)
	require.Contains(t, slackTexts(t, <-requests)[1], "Limit: 3 in 1s\nThe channel's template failed")

	message.Event.Type, message.Event.Summary = dispatch.TypeDigest, "burst: 900 more firing"
	accept(t, provider, message)
	require.Equal(t, []string{"plain_text burst: 900 more firing", "plain_text Limit: 3 in 1s"}, slackTexts(t, <-requests)[:2])
}

func TestAChannelTestHasTheDefaultWordingAndPingsNobody(t *testing.T) {
	url, requests := receiver(t, likeSlack)
	channel := settings(t, `slack: {url: %q, mention: "<!here>", template: {title: "Too fast: {{.Labels.key}}"}}`, url)
	require.True(t, channel.Test(t.Context(), "").Accepted)
	body := string((<-requests).body)
	require.Contains(t, body, "A test message from ratewatch")
	require.NotContains(t, body, "!here")
}
