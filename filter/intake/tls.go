package intake

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/credentials"
)

// credentials reads the files now and at each handshake. Halfway through a rotation they may not fit
// together, and then the last good ones serve.
func (t *TLS) credentials(log *slog.Logger) (credentials.TransportCredentials, error) {
	first, err := t.Load()
	if err != nil {
		return nil, err
	}
	var current atomic.Pointer[tls.Config]
	current.Store(first)
	warn := rate.Sometimes{Interval: time.Minute}
	return credentials.NewTLS(&tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			if fresh, err := t.Load(); err != nil {
				warn.Do(func() { log.Warn("keeping the last good TLS files", "error", err) })
			} else {
				current.Store(fresh)
			}
			return current.Load(), nil
		},
	}), nil
}

// Load reads the files.
func (t *TLS) Load() (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(t.Cert, t.Key)
	if err != nil {
		return nil, fmt.Errorf("tls.cert and tls.key: %w", err)
	}
	text, err := os.ReadFile(t.ClientCA)
	if err != nil {
		return nil, fmt.Errorf("tls.client_ca: %w", err)
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("tls.client_ca: %s holds no PEM certificate", t.ClientCA)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair},
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: authorities,
	}, nil
}
