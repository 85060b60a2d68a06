// This MCP server does as little as it can: it finds a few fields of a request,
// checks nothing, and copies them into a prepared reply. It is every gateway's
// upstream. Called directly over HTTP, it is the floor that net/http sets.
package main

import (
	"bufio"
	"bytes"
	"flag"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/toolmux/toolmux/bench/internal/work"
)

func main() {
	era := flag.String("era", work.New, "the only protocol version to speak")
	tools := flag.Int("tools", 0, "add tools until there are this many")
	useHTTP := flag.Bool("http", false, "serve on loopback and print the URL")
	certificate := flag.String("certificate", "", "with -http, serve HTTPS with the certificate and key in this `file`")
	size := flag.Int("image", 0, "make the image this many bytes, in place of the usual one")
	flag.Parse()
	if *size > 0 {
		image = sync.OnceValue(func() string { return strings.Repeat("A", *size) })
	}
	s := newServer(*era, *tools)
	if *useHTTP {
		log.Fatal(work.Serve(s, *certificate))
	}
	s.serveStdio()
}

func (s *server) serveStdio() {
	in, out := bufio.NewReaderSize(os.Stdin, 1<<16), bufio.NewWriterSize(os.Stdout, 1<<16)
	for {
		line, err := in.ReadBytes('\n')
		if err != nil {
			return
		}
		reply := s.answer(line)
		for _, part := range reply {
			_, _ = out.WriteString(part)
		}
		// Each reply is written at once, as real servers do, though a batch would be cheaper.
		out.Flush()
	}
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	}
	body := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(body)
	body.Reset()
	if _, err := body.ReadFrom(r.Body); err != nil {
		return
	}
	reply := s.answer(body.Bytes())
	if reply == nil {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	if s.era == work.Old && r.Header.Get("Mcp-Session-Id") == "" {
		w.Header().Set("Mcp-Session-Id", strings.Repeat("0", 26))
	}
	size := 0
	for _, part := range reply {
		size += len(part)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(size))
	for _, part := range reply {
		_, _ = w.Write(view(part))
	}
}
