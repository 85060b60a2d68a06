// Package search ranks short documents by their words, with BM25F over word stems
// and word fragments.
package search

import (
	"math"
	"slices"
	"strings"
)

// A Document is the text of one tool, from its most telling part to its least.
type Document struct{ Name, Description, Arguments string }

const (
	saturation = 2.0 // BM25's k1
	lengthNorm = 0.4 // BM25's b

	// What a match is worth, beside that of a stem in a description.
	nameWeight     = 2.0
	argumentWeight = 0.3
	fragmentWeight = 1.5 // of all a word's fragments together
	commonWeight   = 0.1

	// minEvidence is how many words of a query a document must have in order to be a result.
	minEvidence = 0.5
)

// An Index does not change once built, so goroutines can share it.
type Index struct {
	size     int
	names    map[string]int
	ids      map[string]int32 // of terms
	postings [][]posting      // by term
}

type posting struct {
	doc   int32
	score float32
}

// New indexes docs.
func New(docs []Document) *Index {
	x := &Index{size: len(docs), names: map[string]int{}, ids: map[string]int32{}}
	fields := make([][3][]string, len(docs))
	var mean [3]float64
	for i, doc := range docs {
		x.names[doc.Name] = i
		for f, text := range [3]string{doc.Name, doc.Description, doc.Arguments} {
			fields[i][f] = slices.Collect(words(text))
			mean[f] += float64(len(fields[i][f])) / float64(len(docs))
		}
	}
	known := map[string][]int32{}
	for i := range docs {
		for f, weight := range [3]float64{nameWeight, 1, argumentWeight} {
			weight /= 1 - lengthNorm + lengthNorm*float64(len(fields[i][f]))/mean[f]
			for _, word := range fields[i][f] {
				ids, ok := known[word]
				if !ok {
					ids = x.intern(terms(word))
					known[word] = ids
				}
				for _, id := range ids {
					x.count(id, int32(i), float32(weight))
				}
			}
		}
	}
	for _, list := range x.postings {
		rarity := math.Log(1 + (float64(len(docs)-len(list))+0.5)/(float64(len(list))+0.5))
		for i, p := range list {
			list[i].score = float32(rarity * float64(p.score) / (float64(p.score) + saturation))
		}
	}
	return x
}

func (x *Index) intern(terms []string) []int32 {
	ids := make([]int32, len(terms))
	for i, term := range terms {
		id, ok := x.ids[term]
		if !ok {
			id = int32(len(x.postings))
			x.ids[term], x.postings = id, append(x.postings, nil)
		}
		ids[i] = id
	}
	return ids
}

func (x *Index) count(term, doc int32, weight float32) {
	if list := x.postings[term]; len(list) > 0 && list[len(list)-1].doc == doc {
		list[len(list)-1].score += weight
	} else {
		x.postings[term] = append(list, posting{doc, weight})
	}
}

// Search returns the positions of the best documents that allow lets through, at
// most limit of them and best first. Of equals, the earlier comes first.
func (x *Index) Search(query string, limit int, allow func(doc int) bool) []int {
	matches := x.match(query)
	var best []int
	var floor float32
	for doc, m := range matches {
		if m.score <= floor || m.evidence < minEvidence || !allow(doc) {
			continue
		}
		at := len(best)
		for at > 0 && matches[best[at-1]].score < m.score {
			at--
		}
		best = slices.Insert(best, at, doc)
		if len(best) > limit {
			best, floor = best[:limit], matches[best[limit]].score
		}
	}
	return best
}

type match struct{ score, evidence float32 }

func (x *Index) match(query string) []match {
	matches, seen := make([]match, x.size), map[int32]bool{}
	for word := range words(query) {
		all := terms(word)
		for i, term := range all {
			id, ok := x.ids[term]
			if !ok || seen[id] {
				continue
			}
			seen[id] = true
			worth := match{1, 1}
			if common(word) {
				worth = match{commonWeight, 0}
			} else if i > 0 {
				worth = match{fragmentWeight / float32(len(all)-1), 1 / float32(len(all)-1)}
			}
			for _, p := range x.postings[id] {
				m := &matches[p.doc]
				m.score += worth.score * p.score
				m.evidence += worth.evidence
			}
		}
	}
	if doc, ok := x.names[strings.TrimSpace(query)]; ok {
		matches[doc] = match{math.MaxFloat32, 1}
	}
	return matches
}
