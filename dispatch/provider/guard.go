package provider

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"code.dny.dev/ssrf"
)

// Network is a range of addresses, such as 10.0.0.0/8, or one address.
type Network netip.Prefix

// UnmarshalText reads a network.
func (n *Network) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	if address, alone := netip.ParseAddr(string(text)); alone == nil {
		prefix, err = address.Prefix(address.BitLen())
	}
	if err != nil {
		return fmt.Errorf("%q is not a network: write one such as 10.0.0.0/8, or one address", text)
	}
	*n = Network(prefix)
	return nil
}

var (
	publicPorts = []uint16{80, 443, 8080, 8443}
	publicOnly  = ssrf.New(ssrf.WithPorts(publicPorts...))
	errPort     = errors.New("a public address must be on port 80, 443, 8080 or 8443")
	errPrivate  = errors.New("on a private network that the channel's allow_networks does not list")
)

// guard keeps the addresses that watchers supply away from the operator's own networks.
type guard struct {
	allowed   []Network
	transport *http.Transport // has no proxy, which would hide the real address from check
}

func newGuard(allowed []Network) *guard {
	g := &guard{allowed: allowed}
	g.transport = newTransport(&net.Dialer{Timeout: connectTimeout, Control: g.check})
	return g
}

// check sees the resolved address just before the socket connects, so DNS cannot change it afterwards.
func (g *guard) check(network, address string, socket syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err != nil || g.allows(target.Addr()) {
		return err
	}
	// The address is judged before the port, as it is the more useful thing to be told.
	return cmp.Or(publicOnly.SafeAddr(target.Addr()), publicOnly.Safe(network, address, socket))
}

func (g *guard) allows(address netip.Addr) bool {
	return slices.ContainsFunc(g.allowed, func(n Network) bool { return netip.Prefix(n).Contains(address) })
}

func (g *guard) endpoint(address string) (*endpoint, error) {
	parsed, err := parseURL(address)
	if err != nil {
		return nil, blameAddress(err)
	}
	return &endpoint{url: parsed, transport: g.transport}, nil
}

// checkWatcher refuses at once what check is sure to refuse later. It looks up no name.
func (g *guard) checkWatcher(address, _ string) error {
	parsed, err := parseURL(address)
	if err != nil {
		return blameAddress(err)
	}
	host, err := netip.ParseAddr(parsed.Hostname())
	if err == nil && !g.allows(host.Unmap()) && publicOnly.SafeAddr(host.Unmap()) != nil {
		return blameAddress(errPrivate)
	}
	switch port, err := strconv.ParseUint(cmp.Or(parsed.Port(), "443"), 10, 16); {
	case len(g.allowed) > 0: // a name may lead there, where any port will do
	case strings.EqualFold(parsed.Hostname(), "localhost"):
		return blameAddress(errPrivate)
	case err != nil || !slices.Contains(publicPorts, uint16(port)):
		return blameAddress(errPort)
	}
	return nil
}

func blameAddress(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("address: %w", err)
}
