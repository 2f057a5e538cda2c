package config

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// TokenFile is where the token is kept unless the configuration sets one.
func (c *Config) TokenFile() string { return filepath.Join(c.DataDir, "token") }

// ReadToken gives the token of the API and console.
func (c *Config) ReadToken() (string, error) {
	if c.partial && strings.HasPrefix(c.Token, "${") {
		return "", fmt.Errorf("the token is %s, which is not set in this environment", c.Token)
	}
	if c.Token != "" {
		return c.Token, nil
	}
	text, err := os.ReadFile(c.TokenFile())
	if err != nil {
		return "", fmt.Errorf("no token: %w; run this from the folder that the server runs in, or give the --config that sets its data_dir", err)
	}
	token := strings.TrimSpace(string(text))
	if len(token) < minToken {
		return "", fmt.Errorf("%s holds fewer than %d characters; delete it, and the server makes a new token", c.TokenFile(), minToken)
	}
	return token, nil
}

// EnsureToken is ReadToken, but makes the token if there is none yet.
func (c *Config) EnsureToken() (string, error) {
	token, err := c.ReadToken()
	if !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	token = rand.Text()
	return token, renameio.WriteFile(c.TokenFile(), []byte(token+"\n"), 0o600)
}
