package modelwire

import (
	"fmt"

	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// Clip keeps limit bytes of text, from its start and from its end, which is
// where a command says why it failed.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	head, tail := textfile.Ends(text, limit-limit/4, limit/4)
	return fmt.Sprintf("%s\n[%d of %d bytes are left out here. Ask for less at a time.]\n%s", head, len(text)-len(head)-len(tail), len(text), tail)
}
