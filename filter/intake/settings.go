package intake

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ratewatch/ratewatch/internal/strict"
)

const (
	defaultListen = "127.0.0.1:9002"
	maxSocketPath = 103 // the least of Linux and macOS
)

// Settings say where and how Envoy reaches ratewatch. They sit at the top level of the configuration.
type Settings struct {
	// Listen is the address for ext_proc, the access log and gRPC health: HOST:PORT, or unix:/path for a
	// socket. Default: 127.0.0.1:9002.
	Listen string `yaml:"listen"`
	// TLS turns on mutual TLS for that address. Default: off.
	TLS *TLS `yaml:"tls"`
	// Insecure allows an address off loopback without mutual TLS. Whoever reaches it can then forge traffic,
	// and whoever watches the network can read keys. Default: false.
	Insecure bool `yaml:"insecure"`
	// HoldStreams leaves it to Envoy to end blocking ext_proc streams, for when a proxy between the two
	// mistakes an early end for a failure. Default: false.
	HoldStreams bool `yaml:"hold_streams"`
}

// TLS names PEM files. They are read again for each new connection, so they can be rotated in place.
type TLS struct {
	// Cert is ratewatch's certificate chain. Required.
	Cert string `yaml:"cert"`
	// Key is its private key. Required.
	Key string `yaml:"key"`
	// ClientCA holds the authorities that sign Envoy's certificate. Required.
	ClientCA string `yaml:"client_ca"`
}

// Endpoint is a Unix socket, or else a host and port.
type Endpoint struct {
	Socket string
	Host   string
	Port   uint16
}

// ParseEndpoint reads HOST:PORT, unix:/path or unix:///path.
func ParseEndpoint(text string) (Endpoint, error) {
	if path, ok := strings.CutPrefix(text, "unix:"); ok {
		if path = strings.TrimPrefix(path, "//"); path == "" || len(path) > maxSocketPath {
			return Endpoint{}, fmt.Errorf("want a socket path of 1 to %d bytes after unix", maxSocketPath)
		}
		if path[0] != '/' && path[0] != '@' {
			return Endpoint{}, errors.New("want the socket's whole path, such as unix:/run/ratewatch/grpc.sock, since Envoy runs in another folder")
		}
		return Endpoint{Socket: path}, nil
	}
	host, digits, splitErr := net.SplitHostPort(text)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	if splitErr != nil || portErr != nil {
		return Endpoint{}, fmt.Errorf("%q is not an address: write HOST:PORT or unix:/path", text)
	}
	return Endpoint{Host: host, Port: uint16(port)}, nil
}

// Local reports whether only this machine can reach the endpoint.
func (e Endpoint) Local() bool {
	address, _ := netip.ParseAddr(e.Host)
	return e.Socket != "" || address.IsLoopback() || strings.EqualFold(e.Host, "localhost")
}

// Endpoint gives Listen, or its default.
func (s *Settings) Endpoint() (Endpoint, error) {
	return ParseEndpoint(cmp.Or(s.Listen, defaultListen))
}

// Validate refuses an open address that nothing protects. It reads no files.
func (s *Settings) Validate() error {
	endpoint, err := s.Endpoint()
	switch {
	case err != nil:
		return strict.In("listen", err)
	case s.TLS != nil && (s.TLS.Cert == "" || s.TLS.Key == "" || s.TLS.ClientCA == ""):
		return strict.In("tls", errors.New("mutual TLS needs all of cert, key and client_ca"))
	case s.TLS == nil && !s.Insecure && !endpoint.Local():
		return strict.Errorf("listen", "%s is not loopback, and Envoy sends keys to it: set up mutual TLS under tls, or say insecure: true", s.Listen)
	}
	return nil
}
