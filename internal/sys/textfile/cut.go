package textfile

import "strings"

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
