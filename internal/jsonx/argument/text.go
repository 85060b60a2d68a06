package argument

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// Show returns arguments as a person should see them before approving: whole, in a
// fixed order, with no needless escape to disguise a letter, and with an escape for each
// character that is invisible or reorders the text. A repeated name is an error, since
// nobody could tell which value would count.
func Show(args json.RawMessage) (string, error) {
	value, err := rawjson.Canonical(args)
	if err != nil {
		return "", fmt.Errorf("they are ambiguous: %s", strings.TrimPrefix(err.Error(), "jsontext: "))
	}
	var shown strings.Builder
	for _, r := range string(value) {
		if unicode.IsPrint(r) {
			shown.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&shown, `\u%04x`, unit)
		}
	}
	return shown.String(), nil
}
