package filter

import (
	"net/netip"
	"strings"
)

// Address gives the client's address: the configured number of hops back in x-forwarded-for, or else the
// one that the proxy trusts. It is the zero value when neither is known.
func (f *Filter) Address(raw *Raw) netip.Addr {
	if f.hops > 0 {
		if address := ParseAddress(hopsBack(raw.ForwardedFor, f.hops)); address.IsValid() {
			return address
		}
	}
	return ParseAddress(raw.Peer)
}

// hopsBack counts from the right, where the proxy has added its own peer. All further left is the client's word.
func hopsBack(list string, hops int) string {
	for range hops {
		list = list[:max(0, strings.LastIndexByte(list, ','))]
	}
	return list[strings.LastIndexByte(list, ',')+1:]
}

// ParseAddress reads an IP address with or without a port, brackets or a zone. An IPv4 address mapped into
// IPv6 is the IPv4 address. Anything else gives the zero value.
func ParseAddress(text string) netip.Addr {
	if text = withoutPort(trim(text)); len(text) < len("::") {
		return netip.Addr{} // without the cost of an error
	}
	text, _ = cut(text, '%')
	address, _ := netip.ParseAddr(text)
	return address.Unmap()
}

// withoutPort also takes the brackets off an IPv6 address.
func withoutPort(text string) string {
	if strings.HasPrefix(text, "[") {
		host, _ := cut(text[1:], ']')
		return host
	}
	if host, port := cut(text, ':'); strings.IndexByte(port, ':') < 0 {
		return host
	}
	return text
}

// appendClient writes an address as a key. One IPv6 client has a whole /64.
func appendClient(to []byte, address netip.Addr) []byte {
	if address.Is6() {
		return netip.PrefixFrom(address, 64).Masked().AppendTo(to)
	}
	return address.AppendTo(to)
}

func (r *Reader) hostOf(authority string) string {
	r.host = append(r.host[:0], strings.TrimSuffix(withoutPort(trim(authority)), ".")...)
	for i, c := range r.host {
		if is(c, upper) {
			r.host[i] = c + 'a' - 'A'
		}
	}
	return stringOf(r.host)
}
