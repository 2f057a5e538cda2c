package public

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"html/template"
	"net/http"
	"strings"
)

const (
	// unsubscribePath carries the token's version, as links live on in mailboxes.
	unsubscribePath = "/unsubscribe/v1/"
	macBytes        = 16
)

// UnsubscribeURL makes the link by which one watcher leaves one topic. It does not expire.
func UnsubscribeURL(publicURL string, secret []byte, topic, watcher string) string {
	claim := []byte(topic + "\x00" + watcher) // neither can hold a control character
	return strings.TrimRight(publicURL, "/") + unsubscribePath + base64.RawURLEncoding.EncodeToString(append(mac(secret, claim), claim...))
}

func mac(secret, claim []byte) []byte {
	hash := hmac.New(sha256.New, secret)
	hash.Write([]byte(unsubscribePath))
	hash.Write(claim)
	return hash.Sum(nil)[:macBytes]
}

func readToken(secret []byte, token string) (topic, watcher string, ok bool) {
	signed, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || len(signed) < macBytes || !hmac.Equal(signed[:macBytes], mac(secret, signed[macBytes:])) {
		return "", "", false
	}
	return strings.Cut(string(signed[macBytes:]), "\x00")
}

var page = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Unsubscribe</title>
<style>:root{color-scheme:light dark}body{font:1.1rem/1.5 system-ui;max-width:32rem;margin:20vh auto;padding:1rem;overflow-wrap:anywhere}button{font:inherit;padding:.5rem 1.5rem}</style>
{{if .Done}}<h1>You are unsubscribed</h1>
<p>You will get no more messages about <strong>{{.Topic}}</strong>.
{{else}}<h1>Unsubscribe</h1>
<form method="post"><p>Stop the messages about <strong>{{.Topic}}</strong>?<p><button>Unsubscribe</button></form>
{{end}}`))

// unsubscribe only asks on GET, because mail scanners open every link.
func (s server) unsubscribe(w http.ResponseWriter, r *http.Request) {
	topic, watcher, ok := readToken(s.Dispatcher.Secret(), r.PathValue("token"))
	if !ok {
		http.Error(w, "This link is not valid. Check that all of it was copied.", http.StatusNotFound)
		return
	}
	done := r.Method == http.MethodPost
	if done {
		if err := s.Dispatcher.Unsubscribe(r.Context(), topic, watcher); err != nil {
			s.fail(w, r, err)
			return
		}
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Referrer-Policy", "no-referrer")
	_ = page.Execute(w, struct { // it fails only when the reader has gone
		Topic string
		Done  bool
	}{topic, done})
}
