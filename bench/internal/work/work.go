// Package work defines the job that every contestant is given.
package work

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
)

// The protocol versions of the two eras of MCP.
const (
	Old = "2025-11-25"
	New = "2026-07-28"
)

// A gateway names the tools of the upstream [Server] with [Prefix].
const (
	Server = "up"
	Prefix = Server + "_"
)

// EchoArgs are the arguments of the tool "echo", which returns Text.
type EchoArgs struct {
	Text  string `json:"text"`
	Limit int    `json:"limit,omitempty"`
}

// SmallText is the text of a small call.
const SmallText = "What is the weather in Lisbon tomorrow?"

// SourceText returns 256 KB of code, which has much that JSON must escape.
func SourceText() string {
	const size = 256 << 10
	var text strings.Builder
	for i := 0; text.Len() < size; i++ {
		fmt.Fprintf(&text, `// handle%d answers the request, or says why it can't.
func handle%[1]d(w http.ResponseWriter, r *http.Request) error {
	if n := len(r.URL.Path); n < %[1]d && r.Method != "GET" {
		return fmt.Errorf("bad request %%q\n", r.URL.Path)
	}
	return json.NewEncoder(w).Encode(map[string]int{"page": %[1]d})
}

`, i)
	}
	return text.String()[:size]
}

// Image returns the data of the tool "image": 4 MB of base64.
func Image() string {
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return base64.StdEncoding.EncodeToString(data)
}
