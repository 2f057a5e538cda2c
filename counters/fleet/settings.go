package fleet

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// timeout bounds every call to the store. A node that waits longer counts as cut off.
	timeout = 2 * time.Second
	// topologyEvery is how often Sentinel or a cluster is asked who its primaries are, in case a notice was missed.
	topologyEvery = 5 * time.Second
)

var parameters = []string{"addr", "db", "master_set", "sentinel_password"}

// No error quotes the URL, which may hold a password.
var (
	errURL       = errors.New("want a URL such as redis://:password@host:6379, or rediss:// for TLS, with any punctuation in the password percent-encoded")
	errParameter = errors.New("the URL's parameters may only be " + strings.Join(parameters, ", "))
	errPlain     = errors.New("counters_ca is set, so the URL must begin with rediss://")
)

// ValidateURL checks a store's URL without connecting.
func ValidateURL(address string) error {
	_, err := clientOptions(address, "")
	return err
}

func clientOptions(address, caFile string) (valkey.ClientOption, error) {
	options, err := valkey.ParseURL(address)
	if err != nil {
		return options, errURL
	}
	parsed, _ := url.Parse(address) // as ParseURL just did
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil || parsed.Fragment != "" || parsed.Hostname() == "" && (parsed.Scheme != "unix" || parsed.Path == "") {
		return options, errURL
	}
	for name := range query {
		if !slices.Contains(parameters, name) {
			return options, errParameter
		}
	}
	options.DisableCache, options.DisableRetry = true, true
	options.PipelineMultiplex = -1 // more connections would only cost buffers
	options.Dialer.Timeout, options.ConnWriteTimeout = timeout, timeout
	options.Sentinel.Dialer, options.Sentinel.Password = options.Dialer, query.Get("sentinel_password")
	options.Sentinel.TopologyRefreshInterval, options.ClusterOption.ShardsRefreshInterval = topologyEvery, topologyEvery
	if options.TLSConfig != nil {
		options.TLSConfig.ServerName = "" // each Sentinel or Cluster node is checked against its own name
		options.Sentinel.TLSConfig = options.TLSConfig
	}
	switch {
	case caFile == "":
	case options.TLSConfig == nil:
		err = errPlain
	default:
		options.TLSConfig.RootCAs, err = readAuthorities(caFile)
	}
	return options, err
}

func readAuthorities(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	pool := x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM(text) {
		err = fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, err
}
