//go:build unix

package plainhttp

import (
	"errors"
	"net"
	"syscall"
)

const canPeek = true

// quietCheck returns a function that reports, without waiting, whether a socket is open
// and has nothing to read. If it is not, the socket is of no further use.
func quietCheck(socket net.Conn) func() bool {
	s, ok := socket.(syscall.Conn)
	if !ok {
		return func() bool { return false }
	}
	raw, err := s.SyscallConn()
	var one [1]byte
	quiet := false
	read := func(fd uintptr) bool {
		_, err := syscall.Read(int(fd), one[:])
		quiet = errors.Is(err, syscall.EAGAIN)
		return true
	}
	return func() bool { return err == nil && raw.Read(read) == nil && quiet }
}
