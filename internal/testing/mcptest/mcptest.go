// Package mcptest is a real MCP server for tests, made with the official SDK. A test
// starts it over stdio by running its own binary again, or serves it over HTTP.
//
//	func TestMain(m *testing.M) { mcptest.Main(); ... }
//	config := toolmux.ServerConfig{Command: mcptest.Command(), Args: mcptest.Options{Era: mcptest.Old}.Args()}
//
// tools.go lists what it offers.
package mcptest

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The latest protocol version of each era.
const (
	Old = "2025-11-25"
	New = "2026-07-28"
)

// Options says how a server behaves. The zero value is a sound server of both eras.
type Options struct {
	Era      string   // Old or New: speak that version alone
	Name     string   // shown in instructions, resources and prompts; default "test"
	Only     []string // if set, the only usual tools that it has
	Extra    []string // the names of further tools, each of which returns its name
	Many     int      // this many further tools
	RawTools []string // tool objects, added to the list as they are
	PageSize int

	Hang          []string // methods that it never answers
	Refuse        []string // methods that it answers with an error
	EndlessCursor bool     // tools/list always has another page

	// Journal is a file that gets a line for each process ("pid N") and for each call
	// with an "id" argument ("call ID"). See [Journal].
	Journal string
	// ToolsFile holds further RawTools, one a line. It is read for each list.
	ToolsFile string

	JSON bool // over HTTP, answer with JSON in place of an event stream
	SSE  bool // over HTTP, speak HTTP+SSE alone

	// The rest is for stdio.
	Probe      string        // what server/discover does to it: "ignore" or "exit"
	StartDelay time.Duration // how long it takes to start
	Needs      string        // a file without which it exits at once, with status 3
	Deaf       string        // once a message holds this text, it reads no more
	Banner     bool          // write lines to stdout that are no messages
	Flood      bool          // write to stderr without end
	Stubborn   bool          // outlive SIGTERM and the end of stdin, with a child that does too
}

const serverArg, childArg = "mcptest-server", "mcptest-child"

// Command returns the program to run with [Options.Args]: the test binary.
func Command() string {
	path, err := os.Executable()
	check(err)
	return path
}

// Args returns the arguments that make [Command] a stdio server.
func (o Options) Args() []string {
	data, err := json.Marshal(o)
	check(err)
	return []string{serverArg, string(data)}
}

// Main runs the server and exits if the process was started as one. Call it first in TestMain.
func Main() {
	if len(os.Args) != 3 || os.Args[1] != serverArg && os.Args[1] != childArg {
		return
	}
	var o Options
	check(json.Unmarshal([]byte(os.Args[2]), &o))
	if o.Stubborn {
		signal.Ignore(syscall.SIGTERM)
	}
	o.note("pid", strconv.Itoa(os.Getpid()))
	if os.Args[1] == serverArg {
		o.serveStdio()
	}
	if o.Stubborn {
		time.Sleep(time.Minute)
	}
	syscall.Exit(0) // os.Exit would give the race detector a second to finish
}

func (o Options) serveStdio() {
	if _, err := os.Stat(o.Needs); o.Needs != "" && err != nil {
		fmt.Fprintln(os.Stderr, "starting\nthe database is missing", os.Getenv("TOKEN"))
		os.Exit(3)
	}
	if o.Stubborn {
		check(exec.Command(Command(), childArg, os.Args[2]).Start())
	}
	if o.Banner {
		fmt.Print("Server ready!\r\n\n{\"level\":\"info\"}\n[1]\n{broken\n")
	}
	if o.Flood {
		go func() {
			for line := strings.Repeat("noise ", 1000); ; time.Sleep(time.Millisecond) {
				fmt.Fprintln(os.Stderr, line)
			}
		}()
	}
	time.Sleep(o.StartDelay)
	in, feed := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for lines := bufio.NewReader(os.Stdin); ; {
			line, err := lines.ReadBytes('\n')
			switch {
			case err != nil:
				return
			case o.Deaf != "" && bytes.Contains(line, []byte(o.Deaf)):
				time.Sleep(time.Minute)
				return
			case o.Probe == "" || !bytes.Contains(line, []byte(`"server/discover"`)):
				_, _ = feed.Write(line)
			case o.Probe == "exit":
				os.Exit(1)
			}
		}
	}()
	_, err := o.Server().Connect(context.Background(), &mcp.IOTransport{Reader: in, Writer: os.Stdout}, nil)
	check(err)
	<-ended
}

// Handler returns a new server as an HTTP handler, and a function that ends its sessions.
func (o Options) Handler() (handler http.Handler, endSessions func()) {
	server := o.Server()
	get := func(*http.Request) *mcp.Server { return server }
	endSessions = func() {
		for session := range server.Sessions() {
			_ = session.Close()
		}
	}
	if o.SSE {
		return mcp.NewSSEHandler(get, nil), endSessions
	}
	stateful := mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{JSONResponse: o.JSON, MaxRequestBodyBytes: 64 << 20})
	stateless := mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{JSONResponse: o.JSON, MaxRequestBodyBytes: 64 << 20, Stateless: true, PropagateRequestCancellation: true})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if o.Era == New || o.Era == "" && r.Header.Get("Mcp-Protocol-Version") >= New {
			stateless.ServeHTTP(w, r)
		} else {
			stateful.ServeHTTP(w, r)
		}
	}), endSessions
}

// Serve serves a new server on loopback until the test ends, and returns its URL.
// Its crash tool would end the test's own process.
func (o Options) Serve(t testing.TB) string {
	handler, endSessions := o.Handler()
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		endSessions()
		server.Close()
	})
	return server.URL
}

func (o Options) note(kind, value string) {
	if o.Journal == "" {
		return
	}
	f, err := os.OpenFile(o.Journal, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err == nil {
		fmt.Fprintln(f, kind, value)
		f.Close()
	}
}

// Journal returns the values of a journal's lines of one kind: "pid", "call" or "cancelled".
func Journal(path, kind string) []string {
	data, _ := os.ReadFile(path)
	var values []string
	for line := range strings.Lines(string(data)) {
		if value, ok := strings.CutPrefix(line, kind+" "); ok {
			values = append(values, strings.TrimSpace(value))
		}
	}
	return values
}

// Running returns the processes in a journal that have not exited.
func Running(journal string) []int {
	var running []int
	for _, text := range Journal(journal, "pid") {
		pid, _ := strconv.Atoi(text)
		p, err := os.FindProcess(pid)
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + text + "/stat") // a zombie still takes signals
		if p.Signal(syscall.Signal(0)) == nil && !bytes.Contains(stat, []byte(") Z ")) {
			running = append(running, pid)
		}
		_ = p.Release()
	}
	return running
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
