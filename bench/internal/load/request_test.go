package load

import (
	"strings"
	"testing"

	"github.com/toolmux/toolmux/bench/internal/work"
)

// A wrong reply must be noticed also after right ones, when replies are compared rather than decoded.
func TestWrongRepliesAreNoticed(t *testing.T) {
	const right = `{"id":ID,"result":{"content":[{"type":"text","text":"ID hello"}]}}`
	for name, wrong := range map[string]string{
		"other text":   strings.Replace(right, "hello", "hallo", 1),
		"other id":     strings.Replace(right, "ID", idMark, 1),
		"other call's": strings.Replace(right, "ID hello", idMark+" hello", 1),
		"error result": strings.Replace(right, `"content"`, `"isError":true,"content"`, 1),
		"error":        `{"id":ID,"error":{"code":-32603,"message":"no"}}`,
		"cut short":    right[:len(right)-1],
	} {
		request, reply := Echo("echo", "hello"), right
		call := request.caller(request.Body(work.New), func(id string, _ []byte) ([]byte, error) {
			return []byte(strings.ReplaceAll(reply, "ID", id)), nil
		})
		for range 2 {
			if err := call(); err != nil {
				t.Fatal(err)
			}
		}
		reply = wrong
		if call() == nil {
			t.Errorf("%s: passed", name)
		}
	}
}
