// Package envoy writes the Envoy configuration that goes with a user's settings. Its folder also holds
// that configuration for the defaults, and the files for deploying ratewatch beside Envoy.
package envoy

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/ratewatch/ratewatch/filter"
	"github.com/ratewatch/ratewatch/filter/intake"
	"github.com/ratewatch/ratewatch/rules"
)

// Intake is the way that Envoy shows requests to ratewatch.
type Intake string

// The intakes.
const (
	ExtProc   Intake = "ext-proc"
	AccessLog Intake = "access-log"
)

// Options say what to write. The zero value gives the ext_proc filter and cluster for the default settings.
type Options struct {
	Server intake.Settings
	Filter filter.Settings
	Needs  rules.Needs    // what the rules read
	Keys   filter.Sources // named by routes in Envoy's configuration
	Fleet  bool           // the nodes add up their counts
	Intake Intake
	Lean   bool // send only what is needed now, and not all that an ordinary rule could need

	Pool            []string // where ratewatch runs, in place of the address that it listens on
	Proxy, Upstream string   // together, they ask for a whole configuration

	TLSDir  string // Envoy's tls.crt, tls.key and ca.crt
	TLSName string // the name in ratewatch's certificate, if not its host's
}

//go:embed config.tmpl
var templateText string

// Generate writes the configuration as YAML.
func Generate(options Options) ([]byte, error) {
	v, err := newView(options)
	if err != nil {
		return nil, err
	}
	templates := template.New("")
	templates.Funcs(template.FuncMap{
		"quote": strconv.Quote, // Go's escapes are a subset of YAML's
		"nest": func(depth int, name string, v *view) (string, error) {
			var text strings.Builder
			err := templates.ExecuteTemplate(&text, name, v)
			indent := strings.Repeat(" ", depth)
			return indent + strings.ReplaceAll(strings.TrimSpace(text.String()), "\n", "\n"+indent), err
		},
	})
	var out bytes.Buffer
	if err := template.Must(templates.Parse(templateText)).Execute(&out, v); err != nil {
		return nil, err
	}
	return append(bytes.TrimSpace(out.Bytes()), '\n'), nil
}

// view is what the template needs to know.
type view struct {
	AccessLog, Status, JWT, Pool bool
	Hops                         int
	Headers, Attributes          []string
	Hashes                       []hash
	Servers, Upstream            endpoints
	Proxy                        intake.Endpoint
	TLS                          *clientTLS
}

type clientTLS struct {
	Cert, Key, CA string
	Names         []string // any one of which ratewatch's certificate must have
}

// NameType gives the kind of subject alternative name.
func (*clientTLS) NameType(name string) string {
	if isIP(name) {
		return "IP_ADDRESS"
	}
	return "DNS"
}

type endpoints []intake.Endpoint

// Named reports whether Envoy has to look any of them up.
func (e endpoints) Named() bool {
	return slices.ContainsFunc(e, func(at intake.Endpoint) bool { return at.Socket == "" && !isIP(at.Host) })
}

func isIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

func newView(o Options) (*view, error) {
	sources := slices.Concat(o.Filter.Key.Sources(), o.Keys)
	v := &view{
		AccessLog: o.Intake == AccessLog, Status: o.Needs.Has(rules.NeedsStatus), JWT: sources.Has(filter.FromJWT),
		Pool: len(o.Pool) > 0, Hops: o.Filter.TrustedHops,
	}
	if v.AccessLog && len(o.Pool) > 1 && !o.Fleet {
		return nil, errors.New("--pool: access logs cannot be shared out by key, so each node would count only a part: set fleet, or use ext-proc")
	}
	if v.Pool && !v.AccessLog {
		v.Hashes = hashes(sources, o.Needs)
	}
	v.chooseFields(o, sources)
	if err := errors.Join(v.findServers(o), v.findProxy(o)); err != nil {
		return nil, err
	}
	if o.Server.TLS == nil && o.TLSDir+o.TLSName != "" {
		return nil, errors.New("--tls-dir and --tls-name need tls in the configuration; without it, Envoy would send keys in the clear")
	}
	if o.Server.TLS != nil {
		dir := cmp.Or(o.TLSDir, "/etc/envoy/ratewatch")
		v.TLS = &clientTLS{Cert: path.Join(dir, "tls.crt"), Key: path.Join(dir, "tls.key"), CA: path.Join(dir, "ca.crt")}
		for _, server := range v.Servers {
			v.TLS.Names = add(v.TLS.Names, cmp.Or(o.TLSName, server.Host), true)
		}
	}
	return v, nil
}

func (v *view) chooseFields(o Options, sources filter.Sources) {
	needs := func(fields rules.Needs) bool { return !o.Lean || o.Needs.Has(fields) }
	address := needs(rules.NeedsAddress) || sources.Has(filter.FromIP)
	if !v.AccessLog { // whose entries always have these
		v.Headers = add(v.Headers, ":authority", needs(rules.NeedsHost))
		v.Headers = add(v.Headers, ":method", needs(rules.NeedsMethod))
		v.Headers = add(v.Headers, ":path", needs(rules.NeedsPath|rules.NeedsRoute) || sources.Has(filter.FromQuery))
		v.Headers = add(v.Headers, ":status", v.Status)
		v.Headers = add(v.Headers, "x-forwarded-for", address && v.Hops > 0)
		v.Headers = add(v.Headers, "x-request-id", !o.Lean)
	}
	for _, source := range sources {
		v.Headers = add(v.Headers, source.Header(), true)
	}
	if len(v.Headers) == 0 && !v.AccessLog {
		v.Headers = []string{":method"} // Envoy refuses an empty list, and with none it sends every header
	}
	v.Attributes = add([]string{filter.AttributeTime}, filter.AttributeAddress, address)
	v.Attributes = add(v.Attributes, filter.AttributeRoute, needs(rules.NeedsRoute))
}

func add(list []string, item string, wanted bool) []string {
	if !wanted || item == "" || slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func (v *view) findServers(o Options) error {
	for _, member := range o.Pool {
		at, err := remote(strings.TrimSpace(member))
		if err != nil {
			return fmt.Errorf("--pool: %w", err)
		}
		v.Servers = append(v.Servers, at)
	}
	if v.Pool {
		return nil
	}
	at, err := o.Server.Endpoint()
	switch {
	case err != nil:
		return err
	case at.Socket != "":
	case at.Port == 0:
		return errors.New("listen: Envoy needs a fixed port, not 0")
	case slices.Contains([]string{"", "0.0.0.0", "::", "localhost"}, at.Host):
		at.Host = "127.0.0.1"
	}
	v.Servers = endpoints{at}
	return nil
}

func (v *view) findProxy(o Options) error {
	if o.Proxy == "" && o.Upstream == "" {
		return nil
	}
	if o.Proxy == "" || o.Upstream == "" {
		return errors.New("--proxy and --upstream go together")
	}
	upstream, err := remote(o.Upstream)
	if err != nil {
		return fmt.Errorf("--upstream: %w", err)
	}
	v.Upstream = endpoints{upstream}
	if v.Proxy, err = intake.ParseEndpoint(o.Proxy); err != nil {
		return fmt.Errorf("--proxy: %w", err)
	}
	if v.Proxy.Host == "" || v.Proxy.Host == "localhost" {
		v.Proxy.Host = "127.0.0.1"
	}
	if !isIP(v.Proxy.Host) {
		return errors.New("--proxy: Envoy listens on an IP address, not a name")
	}
	return nil
}

func remote(text string) (intake.Endpoint, error) {
	at, err := intake.ParseEndpoint(text)
	if err != nil || at.Host == "" || at.Port == 0 {
		return at, fmt.Errorf("%q is not HOST:PORT", text)
	}
	return at, nil
}
