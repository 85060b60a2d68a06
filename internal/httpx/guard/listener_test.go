package guard

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolmux/toolmux/internal/testing/check"
)

type watchedConn struct {
	net.Conn
	deadlines []time.Time
}

func (c *watchedConn) SetWriteDeadline(t time.Time) error {
	c.deadlines = append(c.deadlines, t)
	return nil
}

func (*watchedConn) Write(p []byte) (int, error) { return len(p), nil }

// A deadline with no reading of the monotonic clock would move when the wall clock is set.
func TestWriteDeadlinesIgnoreTheWallClock(t *testing.T) {
	watched := &watchedConn{}
	c := &conn{Conn: watched, stall: time.Minute}
	for range 2 {
		check.Must(c.Write([]byte("x")))(t)
	}
	check.Equal(t, len(watched.deadlines), 2)
	for _, deadline := range watched.deadlines {
		check.Holds(t, deadline.String(), " m=+")
	}
}

func TestAWriteFailsOnlyWhenItsReaderStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := net.Pipe()
		go func() {
			for range 3 {
				time.Sleep(50 * time.Second)
				_, _ = io.CopyN(io.Discard, client, 1<<20)
			}
		}()
		n, err := (&conn{Conn: server, stall: time.Minute}).Write(make([]byte, 4<<20))
		check.Equal(t, n, 3<<20)
		check.Holds(t, err, "timeout")
	})
}
