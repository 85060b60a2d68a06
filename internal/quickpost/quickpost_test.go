package quickpost

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A testServer serves one handler with or without the package, and counts the
// requests that the package took.
type testServer struct {
	*http.Server
	addr     string
	listener *Listener
	quick    atomic.Int64
}

func serve(t testing.TB, quick bool, timeout time.Duration, h http.HandlerFunc) *testServer {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &testServer{addr: l.Addr().String()}
	s.Server = &http.Server{
		ReadHeaderTimeout: timeout, IdleTimeout: timeout, ErrorLog: log.New(io.Discard, "", 0),
		BaseContext: func(net.Listener) context.Context { return t.Context() },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, ok := w.(*response); ok {
				s.quick.Add(1)
			}
			h(w, r)
		}),
	}
	if quick {
		s.listener = Listen(l, s.Server, "/mcp")
		l = s.listener
	}
	go func() { _ = s.Serve(l) }()
	t.Cleanup(func() { s.Close() })
	return s
}

func (s *testServer) send(t testing.TB, text string) *net.TCPConn {
	c, err := net.Dial("tcp", s.addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(20 * time.Second))
	_, _ = io.WriteString(c, text)
	return c.(*net.TCPConn)
}

// readAll returns what a client makes of each response, up to the end of the connection.
func readAll(c net.Conn) (got []string) {
	for r := bufio.NewReader(c); ; {
		resp, err := http.ReadResponse(r, nil)
		if err != nil {
			return got
		}
		body, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		got = append(got, fmt.Sprint(resp.Status, resp.Header["Note"], resp.Header["Date"] != nil, string(body), err))
	}
}

// describe answers with the request, in the manner that its Do field asks for.
func describe(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Note", "a\r\nb")
	switch r.Header.Get("Do") {
	case "refuse":
		http.Error(w, "no", http.StatusUnauthorized)
		return
	case "nothing":
		w.WriteHeader(http.StatusNoContent)
		return
	case "panic":
		panic("boom")
	case "close":
		w.Header().Set("Connection", "close")
	}
	body, err := io.ReadAll(r.Body)
	header := r.Header.Clone()
	header.Del("Content-Length") // it is in ContentLength
	text := fmt.Sprint(r.Method, r.URL, r.RequestURI, r.Proto, r.Host, header, r.ContentLength, string(body), err, r.Context().Value(http.LocalAddrContextKey) != nil)
	switch r.Header.Get("Do") {
	case "length":
		w.Header().Set("Content-Length", fmt.Sprint(len(text)))
	case "stream":
		fmt.Fprint(w, "first")
		w.(http.Flusher).Flush()
		_, _ = w.Write(nil)
	}
	fmt.Fprint(w, text)
}

func post(fields, body string) string {
	return fmt.Sprintf("POST /mcp HTTP/1.1\r\nHost: localhost:1\r\n%sContent-Length: %d\r\n\r\n%s", fields, len(body), body)
}

var (
	large = strings.Repeat("x", 50_000)
	plain = []string{
		post("", "{}"), post("", "the same head, but longer"), post("mcp-name:  a b \r\nEmpty:\r\nconnection: Keep-Alive\r\n", "POST /mcp HTTP/1.1\r\n\r\n"), post("", large),
		post("Do: length\r\n", large), post("Do: stream\r\n", "{}"), post("Do: refuse\r\n", large), post("Do: nothing\r\n", "{}"),
	}
	unusual = []string{
		"GET /mcp HTTP/1.1\r\nHost: a\r\n\r\n", "POST /mcp?a HTTP/1.1\r\nHost: a\r\n\r\n", "POST /mcp HTTP/1.0\r\nContent-Length: 1\r\n\r\nx", "POST /mcp HTTP/1.1\r\n\r\n",
		"POST /mcp HTTP/1.1\r\nHost: a\nContent-Length: 1\n\nx", "POST /mcp HTTP/1.1\r\nContent-Length: 1\r\n\r\nx", "POST /mcp HTTP/1.1\r\nHost: a\r\nContent-Length: +1\r\n\r\nx",
		post("Transfer-Encoding: chunked\r\n", "1\r\nx\r\n0\r\n\r\n"), post("Content-Length: 1\r\n", "xx"), post("Host: b\r\n", "x"), post("A: 1\r\nA: 2\r\n", "x"), post("A: 1\r\n 2\r\n", "x"),
		post("A : 1\r\n", "x"), post("A: 1\rB: 2\r\n", "x"), post("A: 1\n", "x"), post("A:\té\r\n", "x"), post("Expect: 100-continue\r\n", "x"), post("Connection: close\r\n", "x"),
		post("Long: "+large[:5000]+"\r\n", "x"), post("", ""),
	}
)

func TestAnswersAsNetHTTPDoes(t *testing.T) {
	ours, theirs := serve(t, true, time.Minute, describe), serve(t, false, time.Minute, describe)
	compare := func(text string, wantQuick int) {
		t.Helper()
		var got [2][]string
		ours.quick.Store(0)
		for i, s := range []*testServer{ours, theirs} {
			c := s.send(t, "")
			go func() { _, _ = io.WriteString(c, text+post("Do: close\r\n", "last")) }()
			got[i] = readAll(c)
		}
		if !reflect.DeepEqual(got[0], got[1]) || len(got[0]) == 0 || ours.quick.Load() != int64(wantQuick) {
			t.Errorf("%.200q\ngot  %.300q, %d of them quick\nwant %.300q, %d", text, got[0], ours.quick.Load(), got[1], wantQuick)
		}
	}
	compare(strings.Join(plain, ""), len(plain)+1)
	compare(plain[0]+post("Do: panic\r\n", "x"), 2)
	for _, text := range unusual {
		compare(plain[0]+text, 1)
	}
}

// Whatever a head accepts, net/http must read in the same way, also after another request.
func FuzzHeader(f *testing.F) {
	const line = "POST /mcp HTTP/1.1\r\n"
	for _, text := range append(plain[:3:3], unusual...) {
		_, fields, _ := strings.Cut(text, "\r\n")
		f.Add(plain[0][len(line):], fields)
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		var h head
		var got http.Request
		for _, fields := range []string{first, second} {
			c := &conn{listener: &Listener{requestLine: []byte(line)}, in: bufio.NewReaderSize(strings.NewReader(line+fields), bufferSize)}
			text, _ := c.peekHead()
			if text == nil || !h.read(text[len(line):], &got) {
				return
			}
			rest := bufio.NewReader(strings.NewReader(string(text)))
			want, err := http.ReadRequest(rest)
			if err != nil {
				t.Fatalf("got %+v, want %v", got, err)
			}
			if want.Header.Del("Content-Length"); rest.Buffered() > 0 || want.Close || got.Host != want.Host || got.ContentLength != want.ContentLength || !reflect.DeepEqual(got.Header, want.Header) {
				t.Fatalf("got %+v\nwant %+v", got, want)
			}
		}
	})
}

func TestLostConnectionCancelsItsRequest(t *testing.T) {
	events := make(chan string)
	s := serve(t, true, time.Minute, func(w http.ResponseWriter, r *http.Request) {
		if describe(w, r); r.Header.Get("Do") == "wait" {
			events <- "started"
			<-r.Context().Done()
			events <- "cancelled"
		}
	})
	c := s.send(t, plain[0]+post("Do: wait\r\n", "x"))
	<-events
	c.Close()
	select {
	case <-events:
	case <-time.After(20 * time.Second):
		t.Fatal("the request runs on")
	}
}

func TestTimeoutsEndIdleConnectionsAndSpareLongRequests(t *testing.T) {
	const timeout = 500 * time.Millisecond
	s := serve(t, true, timeout, func(w http.ResponseWriter, r *http.Request) {
		if describe(w, r); r.Header.Get("Do") == "linger" {
			time.Sleep(timeout * 3 / 2)
			fmt.Fprint(w, " ended by ", r.Context().Err())
		}
	})
	began := time.Now()
	silent, halfHead, halfBody := s.send(t, ""), s.send(t, plain[0][:30]), s.send(t, plain[3][:1000])
	c := s.send(t, post("Do: linger\r\n", "x"))
	resp, err := http.ReadResponse(bufio.NewReader(c), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	_, _ = io.WriteString(c, plain[0])
	if after := readAll(c); !strings.HasSuffix(string(body), "ended by <nil>") || len(after) != 1 {
		t.Errorf("got %s, and then %q", body, after)
	}
	if got := fmt.Sprint(readAll(silent), readAll(halfHead), readAll(halfBody)); !strings.Contains(got, "i/o timeout") || time.Since(began) > 15*time.Second {
		t.Errorf("after %v: %s", time.Since(began), got)
	}
}

func TestHalfAHeadHasTheShorterTimeout(t *testing.T) {
	l, _ := net.Listen("tcp", "127.0.0.1:0")
	s := &testServer{addr: l.Addr().String()}
	defer Listen(l, &http.Server{
		Handler: http.HandlerFunc(describe), ReadHeaderTimeout: 300 * time.Millisecond, IdleTimeout: time.Hour,
		BaseContext: func(net.Listener) context.Context { return t.Context() },
	}, "/mcp").Close()
	began := time.Now()
	if got := readAll(s.send(t, plain[0]+plain[0][:30])); len(got) != 1 || time.Since(began) > 15*time.Second {
		t.Errorf("got %q after %v", got, time.Since(began))
	}
}

func TestCloseLetsRequestsFinish(t *testing.T) {
	started, finish := make(chan bool), make(chan bool)
	s := serve(t, true, time.Minute, func(w http.ResponseWriter, r *http.Request) {
		started <- true
		<-finish
		describe(w, r)
	})
	idle, busy := s.send(t, ""), s.send(t, plain[0]+plain[0])
	<-started
	s.listener.Close()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if readAll(idle); !errors.Is(s.listener.Wait(ended), context.Canceled) {
		t.Error("Wait did not wait")
	}
	close(finish)
	if got, err := readAll(busy), s.listener.Wait(t.Context()); len(got) != 1 || err != nil {
		t.Errorf("got %q, %v; want the one response that had begun", got, err)
	}
}
