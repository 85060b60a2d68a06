package search

import (
	"iter"
	"strings"
	"unicode"

	"github.com/kljensen/snowball/english"
)

// words yields the lower-case words of text. It splits
// snake_case and camelCase. Text in a script without spaces gives each character
// and each pair of neighbours.
func words(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for field := range strings.FieldsFuncSeq(text, isSeparator) {
			for _, word := range split([]rune(field), true) {
				if !yield(strings.ToLower(word)) {
					return
				}
			}
		}
	}
}

func isSeparator(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !unicode.IsMark(r)
}

// split returns the words of a run of letters. With whole, two that are joined also count as one.
func split(field []rune, whole bool) []string {
	var parts []string
	start := 0
	for i, r := range field {
		if i+1 < len(field) && !startsWord(field, i+1) {
			continue
		}
		parts, start = append(parts, string(field[start:i+1])), i+1
		if i > 0 && unspaced(r) && unspaced(field[i-1]) {
			parts = append(parts, string(field[i-1:i+1]))
		}
	}
	if whole && len(parts) == 2 && !unspaced(field[0]) && !unspaced(field[len(field)-1]) {
		parts = append(parts, string(field)) // GitHub is also github
	}
	return parts
}

func startsWord(field []rune, i int) bool {
	before, r := field[i-1], field[i]
	if unspaced(before) || unspaced(r) {
		return true
	}
	// HTTPServer is two words, and URLs is one.
	rest := field[i+1:]
	startsName := len(rest) > 0 && unicode.IsLower(rest[0]) && (rest[0] != 's' || len(rest) > 1 && unicode.IsLower(rest[1]))
	return unicode.IsUpper(r) && (!unicode.IsUpper(before) || startsName)
}

// unspaced reports whether r is of a script in which spaces don't set words apart.
// Korean has spaces, but joins particles to its words.
func unspaced(r rune) bool {
	return r >= 0xE00 && (r == 'ー' || unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Hangul,
		unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar))
}

// common reports whether word only holds a sentence together. Such a word counts
// for little, but still tells turn_on from turn_off.
func common(word string) bool {
	switch word {
	case "could", "would", "may", "might", "must", "shall", "please", "also", "like", "want", "need", "us", "m", "d", "ll", "re", "ve":
		return true
	}
	return english.IsStopWord(word)
}

const (
	maxWord     = 160 // bytes; anything longer is data
	fragmentLen = 4
)

// terms returns what a word is indexed under: its stem, and then its fragments.
// Those find it inside a compound, in another language's inflection or misspelled.
func terms(word string) []string {
	if len(word) > maxWord {
		return nil
	}
	if common(word) {
		return []string{"." + word}
	}
	all := []string{stem(word)}
	padded := []rune("<" + word + ">")
	for i := 0; i+fragmentLen <= len(padded) && len(padded) > fragmentLen; i++ {
		all = append(all, "~"+string(padded[i:i+fragmentLen]))
	}
	return all
}

func stem(word string) string { return english.Stem(word, true) }

// asks reports whether word is more likely part of the way that a request is put than of
// what it is about, as "help me find" is. It takes a stem.
func asks(stem string) bool {
	switch stem {
	case "help", "assist", "provid", "give", "tell", "know", "let", "tri", "look", "find", "get", "show", "use",
		"inform", "detail", "specif", "particular", "certain", "possibl", "avail", "abl", "way", "thing", "someth",
		"good", "great", "best", "realli", "interest", "hi", "hello", "hey", "thank", "kind", "tool":
		return true
	}
	return false
}

// loosely returns what is left of a name or title when its case, punctuation, articles
// and word endings are ignored.
func loosely(text string) string {
	var stems []string
	for field := range strings.FieldsFuncSeq(text, isSeparator) {
		for _, word := range split([]rune(field), false) {
			if word := strings.ToLower(word); word != "a" && word != "an" && word != "the" && len(word) <= maxWord {
				stems = append(stems, stem(word))
			}
		}
	}
	return strings.Join(stems, "")
}
