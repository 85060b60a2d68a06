package textfile

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Ends returns the first head and the last tail bytes of text, less what is not UTF-8, such as a character cut in two.
func Ends(text string, head, tail int) (first, last string) {
	return strings.ToValidUTF8(text[:head], ""), strings.ToValidUTF8(text[len(text)-tail:], "")
}

// Brief returns text if it has at most limit bytes. Otherwise it returns a start that fits, and
// that ends with a sentence, or else with a word and three dots.
func Brief(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	const dots = "..."
	head := Head(text, max(limit-len(dots), 0))
	if end := max(strings.LastIndex(head, ". "), strings.LastIndex(head, ".\n")); end >= limit/2 {
		return head[:end+1]
	}
	if end := strings.LastIndexAny(head, " \n"); end >= limit/2 {
		head = head[:end]
	}
	return head + dots[:min(len(dots), max(limit, 0))]
}

// Cut returns text if it has at most limit bytes, and otherwise its [Head] and an ellipsis.
func Cut[T ~string | ~[]byte](text T, limit int) string {
	if len(text) <= limit {
		return string(text)
	}
	return Head(string(text[:limit+1]), limit) + "…"
}

// MaxOutput is the most bytes of text that a tool gives in one result, notes aside.
const MaxOutput = 50_000

// Head returns at most the first n bytes of text, with no character cut in two.
func Head[T string | []byte](text T, n int) T {
	if n >= len(text) {
		return text
	}
	for back := 0; back < utf8.UTFMax-1 && n > 0 && !utf8.RuneStart(text[n]); back++ {
		n--
	}
	return text[:n]
}

// Page returns as much of text from a byte offset as fits a result, and says how to go on.
func Page(text string, offset int) (string, error) {
	if offset < 0 || offset > len(text) {
		return "", fmt.Errorf("offset %d is outside the text, which has %d bytes", offset, len(text))
	}
	offset = len(Head(text, offset))
	page := Head(text[offset:], MaxOutput)
	if end := offset + len(page); end < len(text) {
		page += fmt.Sprintf("\n\n[Cut at byte %d of %d. Call again with offset=%[1]d for the rest.]", end, len(text))
	}
	return page, nil
}
