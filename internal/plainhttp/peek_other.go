//go:build !unix

package plainhttp

import "net"

// Here only a goroutine that reads can see that a server has closed an idle connection.
const canPeek = false

func quietCheck(net.Conn) func() bool { return nil }
