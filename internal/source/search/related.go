package search

import (
	_ "embed"
	"slices"
	"strings"
	"sync"
)

//go:embed related.txt
var relatedText string

// related gives, for a stem, the stems of the other words that may be meant by it.
var related = sync.OnceValue(func() map[string][]string {
	all := map[string][]string{}
	for line := range strings.Lines(relatedText) {
		line, _, _ = strings.Cut(line, "#")
		from, to, oneWay := strings.Cut(line, ":")
		if !oneWay {
			to = from
		}
		for word := range words(from) {
			own := stem(word)
			for other := range words(to) {
				if meant := stem(other); meant != own && !slices.Contains(all[own], meant) {
					all[own] = append(all[own], meant)
				}
			}
		}
	}
	return all
})
