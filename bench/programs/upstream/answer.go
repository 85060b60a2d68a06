package main

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/toolmux/toolmux/bench/internal/work"
)

const (
	serverInfo = `{"name":"upstream","version":"1.0.0"}`
	cacheHints = `,"ttlMs":0,"cacheScope":"public"`

	// "stall" never answers on stdio, and "crash" kills the server.
	ownTools = `{"name":"echo","description":"Returns the text.","inputSchema":{"type":"object",` +
		`"properties":{"text":{"type":"string"},"limit":{"type":"integer"}},"required":["text"]}},` +
		`{"name":"image","inputSchema":{"type":"object"}},` +
		`{"name":"stall","inputSchema":{"type":"object"}},` +
		`{"name":"crash","inputSchema":{"type":"object"}}`

	furtherTool = `,{"name":"search_records_%04d","description":"Searches collection %[1]d for records that match a query, ` +
		`and returns them newest first, a page at a time.","inputSchema":{"type":"object","properties":{` +
		`"query":{"type":"string","description":"Words to look for"},` +
		`"state":{"type":"string","enum":["open","closed","all"]},` +
		`"limit":{"type":"integer","minimum":1,"maximum":100,"description":"The most records to return"}},` +
		`"required":["query"]},"annotations":{"readOnlyHint":true}}`
)

var image = sync.OnceValue(work.Image)

type server struct {
	era  string
	list string // the fields of the result of tools/list
	end  string // what follows a result's own fields
}

func newServer(era string, tools int) *server {
	var further strings.Builder
	for i := strings.Count(ownTools, "inputSchema"); i < tools; i++ {
		fmt.Fprintf(&further, furtherTool, i)
	}
	s := &server{era: era, list: `"tools":[` + ownTools + further.String() + `]`, end: "}}\n"}
	if era == work.New {
		s.list += cacheHints
		s.end = `,"resultType":"complete","_meta":{"io.modelcontextprotocol/serverInfo":` + serverInfo + "}" + s.end
	}
	return s
}

// answer returns the parts of the reply, which may point into request, or nil if there is none.
func (s *server) answer(request []byte) []string {
	message := unsafe.String(unsafe.SliceData(request), len(request))
	id := gjson.Get(message, "id").Raw
	if id == "" {
		return nil
	}
	result := func(before, value, after string) []string {
		return []string{`{"jsonrpc":"2.0","id":`, id, `,"result":{`, before, value, after, s.end}
	}
	switch method := gjson.Get(message, "method").Str; {
	case method == "initialize" && s.era == work.Old:
		return result(`"protocolVersion":"`, s.era, `","capabilities":{"tools":{}},"serverInfo":`+serverInfo)
	case method == "server/discover" && s.era == work.New:
		return result(`"supportedVersions":["`, s.era, `"],"capabilities":{"tools":{}}`+cacheHints)
	case method == "tools/list":
		return result("", s.list, "")
	case method == "tools/call":
		switch gjson.Get(message, "params.name").Str {
		case "echo":
			return result(`"content":[{"type":"text","text":`, rawText(message), `}]`)
		case "image":
			return result(`"content":[{"type":"image","mimeType":"image/png","data":"`, image(), `"}]`)
		case "stall":
			return nil
		case "crash":
			self, _ := os.FindProcess(os.Getpid())
			_ = self.Kill()
		}
	}
	return []string{`{"jsonrpc":"2.0","id":`, id, `,"error":{"code":-32601,"message":"method not found"}}` + "\n"}
}

// rawText returns the string after the key "text" as it was sent. gjson would also unescape it.
func rawText(message string) string {
	_, rest, _ := strings.Cut(message, `"text":`)
	for i := 1; i < len(rest); i++ {
		switch rest[i] {
		case '\\':
			i++
		case '"':
			return rest[:i+1]
		}
	}
	return `""`
}

// view returns the bytes of s without the copy, which would raise the floor.
func view(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
