package webfetch

import (
	"fmt"
	"net/netip"
	"slices"
)

// A Guard decides which addresses may be dialled: the public ones, and those that
// it was told to allow.
type Guard struct{ allowed, special []netip.Prefix }

// special lists what netip counts as global and not private, but is no public host.
var special = []string{
	"0.0.0.0/8",        // this network
	"100.64.0.0/10",    // carrier NAT, VPNs and some clouds' metadata
	"168.63.129.16/32", // Azure's host agent
	"192.0.0.0/24",     // protocol assignments
	"198.18.0.0/15",    // benchmarking
	"240.0.0.0/4",      // reserved
	"::/3",             // IPv4-compatible, local NAT64 and reserved
	"2001::/32",        // Teredo, a tunnel to an IPv4 address
	"2002::/16",        // 6to4, likewise
	"fec0::/10",        // site-local
}

// NewGuard returns a guard that also allows some addresses and CIDR ranges.
func NewGuard(allow []string) (*Guard, error) {
	g := &Guard{}
	for _, s := range special {
		g.special = append(g.special, netip.MustParsePrefix(s))
	}
	for _, s := range allow {
		prefix, err := netip.ParsePrefix(s)
		if addr, addrErr := netip.ParseAddr(s); addrErr == nil {
			prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("%q is not an IP address or a range such as 10.0.0.0/8", s)
		}
		g.allowed = append(g.allowed, prefix)
	}
	return g, nil
}

// Check returns an error if addr must not be dialled.
func (g *Guard) Check(addr netip.Addr) error {
	addr = addr.Unmap().WithZone("")
	if netip.MustParsePrefix("64:ff9b::/96").Contains(addr) { // NAT64: the host is the IPv4 address at its end
		addr, _ = netip.AddrFromSlice(addr.AsSlice()[12:])
	}
	holds := func(p netip.Prefix) bool { return p.Contains(addr) }
	if slices.ContainsFunc(g.allowed, holds) || addr.IsGlobalUnicast() && !addr.IsPrivate() && !slices.ContainsFunc(g.special, holds) {
		return nil
	}
	return fmt.Errorf("refused: %s is a loopback, private or link-local address, and is not in the builtins' allowAddresses", addr)
}
