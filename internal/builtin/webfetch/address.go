package webfetch

import (
	"fmt"
	"net/netip"

	"github.com/toolmux/toolmux/internal/httpx"
)

// A Guard decides which addresses [Fetch] may dial.
type Guard = httpx.AddressRule

// NewGuard returns a guard that allows the public addresses, and some more addresses and CIDR ranges.
func NewGuard(allow []string) (*Guard, error) {
	g := &Guard{Refusal: func(addr netip.Addr) error {
		return fmt.Errorf("refused: %s is a loopback, private or link-local address, and is not in the builtins' allowAddresses", addr)
	}}
	for _, s := range allow {
		prefix, err := netip.ParsePrefix(s)
		if addr, addrErr := netip.ParseAddr(s); addrErr == nil {
			prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("%q is not an IP address or a range such as 10.0.0.0/8", s)
		}
		g.Allowed = append(g.Allowed, prefix)
	}
	return g, nil
}
