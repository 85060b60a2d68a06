package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolmux/toolmux/bench/internal/work"
)

const unexpected = "unexpected"

func caller(i int) string        { return fmt.Sprint("caller", i) }
func token(caller string) string { return "the-bench-token-of-" + caller }

// A flood is the greedy caller's client. Its requests share their large parts.
type flood struct {
	url    string
	client *http.Client
	lastID atomic.Int64

	mu       sync.Mutex
	outcomes map[string]int
}

// floodUntilStopped prints how the load's requests have fared, and keeps their connections until its input ends.
func (l overload) floodUntilStopped(url string) {
	transport := &http.Transport{DialContext: dialWithSmallBuffer, ExpectContinueTimeout: time.Minute, DisableCompression: true}
	f := &flood{url: url, client: &http.Client{Transport: transport}, outcomes: map[string]int{}}
	l.flood(f)
	time.Sleep(2 * time.Second) // the second caller is timed beside what is left, too
	fmt.Println(f.tally())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// dialWithSmallBuffer bounds what waits in the greedy caller's own sockets. Left to itself, the kernel takes
// a gigabyte for 400 of them, whatever their niceness, and that delays every program on the machine.
func dialWithSmallBuffer(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return conn, conn.(*net.TCPConn).SetWriteBuffer(128 << 10)
}

func (f *flood) note(outcome string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.outcomes[outcome]++
}

func (f *flood) tally() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var parts []string
	for _, outcome := range slices.Sorted(maps.Keys(f.outcomes)) {
		parts = append(parts, fmt.Sprint(f.outcomes[outcome], " ", outcome))
	}
	return strings.Join(parts, ", ")
}

func (f *flood) atOnce(n int, do func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { do(i) })
	}
	all.Wait()
}

func (f *flood) request(from int, session, method string, params ...[]byte) *http.Request {
	head := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":`, f.lastID.Add(1), method)
	var readers []io.Reader
	size := 0
	for _, part := range slices.Concat([][]byte{head}, params, [][]byte{[]byte("}")}) {
		readers, size = append(readers, bytes.NewReader(part)), size+len(part)
	}
	r, _ := http.NewRequest(http.MethodPost, f.url+"/mcp", io.MultiReader(readers...)) // the URL is the gateway's own
	r.ContentLength = int64(size)
	r.Header = http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		"Authorization": {"Bearer " + token(caller(from))}, "Mcp-Session-Id": {session},
	}
	return r
}

// call returns a call in the session or, with none, in the new era.
func (f *flood) call(from int, session, tool string, args []byte) *http.Request {
	head := fmt.Appendf(nil, `{"name":%q,"arguments":`, tool)
	if session != "" {
		return f.request(from, session, "tools/call", head, args, []byte("}"))
	}
	r := f.request(from, "", "tools/call", head, args, []byte(newEraMeta+"}"))
	r.Header["Mcp-Protocol-Version"], r.Header["Mcp-Method"], r.Header["Mcp-Name"] = []string{work.New}, []string{"tools/call"}, []string{tool}
	return r
}

func (f *flood) listen(session string) *http.Request {
	r := f.request(0, session, "")
	r.Method, r.Body, r.ContentLength = http.MethodGet, nil, 0
	return r
}

func (f *flood) session(from int, capabilities string) string {
	params := fmt.Appendf(nil, `{"protocolVersion":%q,"capabilities":%s,"clientInfo":{"name":"flood","version":"1"}}`, work.Old, capabilities)
	resp, err := f.client.Do(f.request(from, "", "initialize", params))
	if err != nil {
		f.note(unexpected + ": " + err.Error())
		return ""
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	return resp.Header.Get("Mcp-Session-Id")
}

func (f *flood) read(r *http.Request) {
	resp, err := f.client.Do(r)
	if err != nil {
		f.note(unexpected + ": " + err.Error())
		return
	}
	f.judge(resp)
}

// leaveUnread leaves a large result or a standing stream unread. It reads all else, such as a refusal.
func (f *flood) leaveUnread(r *http.Request) {
	resp, err := f.client.Do(r)
	switch {
	case err != nil:
		f.note(unexpected + ": " + err.Error())
	case resp.StatusCode == http.StatusOK && (resp.ContentLength > mib || r.Method == http.MethodGet):
		f.note("left unread")
	default:
		f.judge(resp)
	}
}

// abandon hangs up as soon as the request has been sent.
func (f *flood) abandon(r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	trace := &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { time.AfterFunc(10*time.Millisecond, cancel) }}
	if resp, err := f.client.Do(r.WithContext(httptrace.WithClientTrace(ctx, trace))); err == nil {
		resp.Body.Close()
	}
	f.note("sent")
}

func (f *flood) judge(resp *http.Response) {
	defer resp.Body.Close()
	data, _ := io.ReadAll(io.LimitReader(resp.Body, 1000))
	_, err := io.Copy(io.Discard, resp.Body)
	switch start := string(data); {
	case err != nil:
		f.note(unexpected + ": " + err.Error())
	case resp.StatusCode != http.StatusOK:
		f.note(fmt.Sprint("refused with ", resp.StatusCode))
	case strings.Contains(start, "its result was dropped"):
		f.note("dropped")
	case strings.Contains(start, "its reply is over the limit"):
		f.note("too large")
	case strings.Contains(start, "raise maxInstances"):
		f.note("without an instance")
	case strings.Contains(start, "running tasks"):
		f.note("over the limit of tasks")
	case strings.Contains(start, `"error"`) || strings.Contains(start, `"isError"`):
		fmt.Fprintln(os.Stderr, start)
		f.note(unexpected)
	default:
		f.note("answered")
	}
}
