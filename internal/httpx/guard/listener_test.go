package guard

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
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

func TestAnUnreadHTTP2StreamEnds(t *testing.T) {
	ended := make(chan error, 1)
	server := httptest.NewUnstartedServer(Streams(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, err := w.Write(make([]byte, 16<<20))
		ended <- err
	}), 500*time.Millisecond))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	resp, err := server.Client().Get(server.URL)
	if err == nil { // or else the machine is so busy that the stream has ended already
		defer resp.Body.Close()
		check.Equal(t, resp.ProtoMajor, 2)
	}
	if check.Receive(t, ended) == nil {
		t.Error("all was written")
	}
}
