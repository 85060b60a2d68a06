package httpx

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"syscall"
)

// An AddressRule decides which addresses may be dialled: the public ones, and those in Allowed.
type AddressRule struct {
	Allowed []netip.Prefix
	Refusal func(netip.Addr) error // says what to do about any other
}

// special lists what netip counts as global and not private, but is no public host.
var special = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"),        // this network
	netip.MustParsePrefix("100.64.0.0/10"),    // carrier NAT, VPNs and some clouds' metadata
	netip.MustParsePrefix("168.63.129.16/32"), // Azure's host agent
	netip.MustParsePrefix("192.0.0.0/24"),     // protocol assignments
	netip.MustParsePrefix("198.18.0.0/15"),    // benchmarking
	netip.MustParsePrefix("240.0.0.0/4"),      // reserved
	netip.MustParsePrefix("::/3"),             // IPv4-compatible, local NAT64 and reserved
	netip.MustParsePrefix("2001::/32"),        // Teredo, a tunnel to an IPv4 address
	netip.MustParsePrefix("2002::/16"),        // 6to4, likewise
	netip.MustParsePrefix("fec0::/10"),        // site-local
}

var nat64 = netip.MustParsePrefix("64:ff9b::/96")

// Check returns an error if addr must not be dialled.
func (r *AddressRule) Check(addr netip.Addr) error {
	addr = addr.Unmap().WithZone("")
	if nat64.Contains(addr) { // the host is the IPv4 address at its end
		addr, _ = netip.AddrFromSlice(addr.AsSlice()[12:])
	}
	holds := func(p netip.Prefix) bool { return p.Contains(addr) }
	if slices.ContainsFunc(r.Allowed, holds) || addr.IsGlobalUnicast() && !addr.IsPrivate() && !slices.ContainsFunc(special, holds) {
		return nil
	}
	return r.Refusal(addr)
}

// Transport checks the address of each connection, after the name has been resolved,
// so that neither DNS nor a redirect can get around the rule. A proxy would, so it
// uses none. It keeps no connection.
func (r *AddressRule) Transport() *http.Transport {
	dialer := net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		addr, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return r.Check(addr.Addr())
	}}
	transport := NewTransport()
	transport.Proxy, transport.DialContext = nil, dialer.DialContext
	transport.DisableKeepAlives, transport.MaxResponseHeaderBytes = true, 1<<20
	return transport
}
