package fleet

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/valkey-io/valkey-go"
)

// timeout bounds every call to the store. A node that waits longer counts as cut off.
const timeout = 2 * time.Second

// The parser's own errors quote the URL, which may hold a password.
var errURL = errors.New("want a URL such as redis://:password@host:6379, or rediss:// for TLS")

// ValidateURL checks a store's URL without connecting.
func ValidateURL(address string) error {
	if _, err := valkey.ParseURL(address); err != nil {
		return errURL
	}
	return nil
}

func clientOptions(address, caFile string) (valkey.ClientOption, error) {
	options, err := valkey.ParseURL(address)
	parsed, _ := url.Parse(address)
	if err != nil {
		return options, errURL
	}
	options.DisableCache, options.DisableRetry = true, true
	options.PipelineMultiplex = -1 // one connection, so that a later write never overtakes an earlier one
	options.Dialer.Timeout, options.ConnWriteTimeout = timeout, timeout
	options.Sentinel.Dialer, options.Sentinel.Password = options.Dialer, parsed.Query().Get("sentinel_password")
	options.ClusterOption.ShardsRefreshInterval = 5 * time.Second
	if options.TLSConfig == nil {
		return options, nil
	}
	options.TLSConfig.ServerName = "" // each Sentinel or Cluster node is checked against its own name
	options.Sentinel.TLSConfig = options.TLSConfig
	if caFile != "" {
		authorities, err := os.ReadFile(caFile)
		if err != nil {
			return options, err
		}
		options.TLSConfig.RootCAs = x509.NewCertPool()
		if !options.TLSConfig.RootCAs.AppendCertsFromPEM(authorities) {
			return options, fmt.Errorf("%s holds no PEM certificate", caFile)
		}
	}
	return options, nil
}
