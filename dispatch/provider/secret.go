package provider

import (
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

const secretPrefix = "whsec_"

// keyring signs and verifies messages as Standard Webhooks says.
type keyring []*standard.Webhook

func parseSecrets(secrets ...string) (all keyring, err error) {
	for _, secret := range secrets {
		keys, err := parseSecret(secret)
		if err != nil {
			return nil, err
		}
		all = append(all, keys...)
	}
	return all, nil
}

// parseSecret reads a signing secret: whsec_ and base64, or any other text as its own bytes.
// The standard's libraries take bare base64 to mean the bytes that it encodes, so a secret that can be
// read both ways gives both keys, and the receiver finds a good signature whichever way it reads it.
func parseSecret(secret string) (keyring, error) {
	secret = strings.TrimSpace(secret)
	encoded, marked := strings.CutPrefix(secret, secretPrefix)
	var readings [][]byte
	if !marked {
		readings = append(readings, []byte(secret))
	}
	if decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=")); err == nil {
		// Padding alone decodes to nothing, and only whole base64 has a second reading.
		if marked || (len(decoded) > 0 && len(encoded)%4 == 0) {
			readings = append(readings, decoded)
		}
	} else if marked {
		return nil, errors.New("what follows whsec_ must be base64, as `openssl rand -base64 32` prints")
	}
	keys := make(keyring, len(readings))
	for i, reading := range readings {
		var err error
		if keys[i], err = standard.NewWebhookRaw(reading); err != nil {
			return nil, errors.New("the secret is empty")
		}
	}
	return keys, nil
}

// sign gives the value of the webhook-signature header.
func (k keyring) sign(id string, at time.Time, body []byte) string {
	signatures := make([]string, 0, 2)
	for _, key := range k {
		signature, _ := key.Sign(id, at, body) // it has no way to fail
		signatures = append(signatures, signature)
	}
	return strings.Join(signatures, " ")
}

func (k keyring) verify(body []byte, header http.Header) bool {
	return slices.ContainsFunc(k, func(key *standard.Webhook) bool { return key.Verify(body, header) == nil })
}
