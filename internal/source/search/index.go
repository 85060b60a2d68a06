// Package search finds tools and skills by their words, and writes what it finds in few bytes.
// It ranks with BM25F over word stems, word fragments and related words.
package search

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// A Document is the text of one tool or skill.
type Document struct {
	Name        string
	Alias       string // another name, which need not be unique
	Title       string
	Description string
	Arguments   string
}

const (
	saturation = 2.0 // BM25's k1

	// A word of the query earns 1 for its stem and fragmentWeight for all its fragments
	// together. A related word earns a share of that sum.
	fragmentWeight = 1.0
	relatedWeight  = 0.6 * (1 + fragmentWeight)

	// Some words of a query count for less than others.
	askingWeight = 0.5
	commonWeight = 0.1

	// headingBonus is the share by which a score grows if the query has all of the document's heading.
	headingBonus = 0.6

	// minEvidence is how many words of a query a document must have in order to be a result.
	minEvidence = 0.5

	maxOpening = 80 // bytes of a first sentence that can pass for a title
)

// fields says, for each part of a document, what a match in it is worth, and how much
// less that is in a part that is longer than usual (BM25's b).
var fields = [...]struct {
	text               func(*Document) string
	weight, lengthNorm float64
}{
	{func(d *Document) string { return d.Name }, 2, 0.6},
	{func(d *Document) string { return d.Title }, 1.5, 0.8},
	{func(d *Document) string { return d.Description }, 1, 0.4},
	{func(d *Document) string { return d.Arguments }, 0.3, 0.4},
}

// An Index does not change once built, so goroutines can share it.
type Index struct {
	size  int
	ids   map[string]int32 // of terms
	terms []term
	named map[label][]int32 // documents
}

type term struct {
	rarity   float32
	postings []posting
}

type posting struct {
	doc       int32
	frequency float32
	heading   float32 // the share of the document's heading that the term is; see [Index.markHeading]
}

// A label is a name or a title, as one of the ways to compare them leaves it.
type label struct {
	closeness closeness
	text      string
}

// A closeness says how nearly a query is a document's name or title. The closer document
// comes first, whatever its score.
type closeness uint8

const (
	sameAsOpening closeness = iota + 1 // of the description, where that is as short as a title
	sameWords
	sameButForCase
	sameText
	sameName
)

func labels(text string) [3]label {
	text = textfile.OneLine(text)
	return [...]label{{sameWords, loosely(text)}, {sameButForCase, strings.ToLower(text)}, {sameText, text}}
}

// New indexes docs.
func New(docs []Document) *Index {
	x := &Index{size: len(docs), ids: map[string]int32{}, named: map[label][]int32{}}
	texts := make([][len(fields)][]string, len(docs))
	var length, present [len(fields)]float64
	for i := range docs {
		x.addLabels(int32(i), &docs[i])
		for f, field := range fields {
			texts[i][f] = slices.Collect(words(field.text(&docs[i])))
			length[f] += float64(len(texts[i][f]))
			present[f] += float64(min(len(texts[i][f]), 1))
		}
	}
	known := map[string][]int32{}
	for i := range docs {
		for f, field := range fields {
			relativeLength := float64(len(texts[i][f])) * present[f] / length[f]
			weight := field.weight / (1 - field.lengthNorm + field.lengthNorm*relativeLength)
			for _, word := range texts[i][f] {
				ids, ok := known[word]
				if !ok {
					ids = x.intern(terms(word))
					known[word] = ids
				}
				for _, id := range ids {
					x.terms[id].count(int32(i), float32(weight))
				}
			}
		}
		x.markHeading(int32(i), cmp.Or(docs[i].Title, docs[i].Alias, docs[i].Name), known)
	}
	for i := range x.terms {
		t := &x.terms[i]
		t.rarity = float32(math.Log(1 + (float64(len(docs)-len(t.postings))+0.5)/(float64(len(t.postings))+0.5)))
		for j, p := range t.postings {
			t.postings[j].frequency /= p.frequency + saturation
		}
	}
	return x
}

// markHeading notes the words of the last document's heading, which is its title or else its
// name. A query that has all of them wants that document more than one with a longer heading.
func (x *Index) markHeading(doc int32, heading string, known map[string][]int32) {
	telling := slices.DeleteFunc(slices.Collect(words(heading)), common)
	for _, word := range telling {
		if ids := known[word]; len(ids) > 0 {
			if postings := x.terms[ids[0]].postings; postings[len(postings)-1].doc == doc {
				postings[len(postings)-1].heading += 1 / float32(max(len(telling), 2)) // one word is little proof
			}
		}
	}
}

func (x *Index) addLabels(id int32, doc *Document) {
	all := []label{{sameName, doc.Name}}
	for _, text := range []string{doc.Name, doc.Alias, doc.Title} {
		of := labels(text)
		all = append(all, of[:]...)
	}
	opening, _, _ := strings.Cut(strings.TrimSpace(doc.Description), "\n")
	opening, _, _ = strings.Cut(opening, ". ")
	if len(opening) <= maxOpening {
		all = append(all, label{sameAsOpening, loosely(opening)})
	}
	for _, l := range all {
		if l.text != "" {
			x.named[l] = append(x.named[l], id)
		}
	}
}

func (x *Index) intern(texts []string) []int32 {
	ids := make([]int32, len(texts))
	for i, text := range texts {
		id, ok := x.ids[text]
		if !ok {
			id = int32(len(x.terms))
			x.ids[text], x.terms = id, append(x.terms, term{})
		}
		ids[i] = id
	}
	return ids
}

func (t *term) count(doc int32, weight float32) {
	if last := len(t.postings) - 1; last >= 0 && t.postings[last].doc == doc {
		t.postings[last].frequency += weight
	} else {
		t.postings = append(t.postings, posting{doc: doc, frequency: weight})
	}
}

// Search returns the positions of the best documents that allow lets through, at
// most limit of them and best first. Of equals, the earlier comes first.
func (x *Index) Search(query string, limit int, allow func(doc int) bool) []int {
	matches := x.match(query)
	var best []int
	for doc := range matches {
		m := &matches[doc]
		if m.evidence < minEvidence && m.closeness == 0 || len(best) == limit && !m.beats(&matches[best[limit-1]]) || !allow(doc) {
			continue
		}
		at := sort.Search(len(best), func(i int) bool { return m.beats(&matches[best[i]]) })
		best = slices.Insert(best, at, doc)
		best = best[:min(len(best), limit)]
	}
	return best
}

// A match is how well one document fits a query.
type match struct {
	score, evidence float32
	heading         float32 // the share of the document's heading that the query has
	closeness       closeness

	// A word of the query counts once, by the best of its stem and its related words.
	word                   int16
	wordScore, wordHeading float32
}

func (m *match) beats(other *match) bool {
	return m.closeness > other.closeness || m.closeness == other.closeness && m.score > other.score
}

// MaxQuery is the length in bytes beyond which a query should be refused.
const MaxQuery = 4096

// A scorer adds up the matches of one query.
type scorer struct {
	*Index
	matches []match
	word    int16           // counts the query's words
	seen    map[string]bool // the query's own terms, each of which counts once
	used    map[*term]bool  // and those that any of its words has led to
}

func (x *Index) match(query string) []match {
	s := &scorer{Index: x, matches: make([]match, x.size), seen: map[string]bool{}, used: map[*term]bool{}}
	for word := range words(query) {
		s.addWord(word)
	}
	for i := range s.matches {
		share := min(s.matches[i].heading, 1)
		s.matches[i].score *= 1 + headingBonus*share*share
	}
	of := labels(query)
	for _, l := range []label{{sameAsOpening, of[0].text}, of[0], of[1], of[2], {sameName, strings.TrimSpace(query)}} {
		for _, doc := range x.named[l] {
			s.matches[doc].closeness = l.closeness
		}
	}
	return s.matches
}

func (s *scorer) addWord(word string) {
	all := terms(word)
	if all == nil || s.seen[all[0]] {
		return
	}
	stem, fragments := all[0], all[1:]
	s.seen[stem] = true
	s.word++
	weight, evidence := float32(1), float32(1)
	if common(word) {
		weight, evidence = commonWeight, 0
	} else if asks(stem) {
		weight = askingWeight
	}
	rarity := float32(math.MaxFloat32)
	if own := s.term(stem); own != nil {
		rarity = own.rarity
		s.addStem(own, weight*rarity, evidence)
	}
	for _, other := range related()[stem] {
		if t := s.term(other); t != nil && !s.used[t] { // a rare word for a common one is worth no more than that
			s.addStem(t, weight*relatedWeight*min(rarity, t.rarity), evidence)
		}
	}
	for _, fragment := range fragments {
		if t := s.term(fragment); t != nil && !s.seen[fragment] {
			s.seen[fragment] = true
			share := 1 / float32(len(fragments))
			for _, p := range t.postings {
				s.matches[p.doc].score += weight * fragmentWeight * share * t.rarity * p.frequency
				s.matches[p.doc].evidence += share
			}
		}
	}
}

// addStem scores the current word by one of the stems that it stands for.
func (s *scorer) addStem(t *term, worth, evidence float32) {
	isNew := !s.used[t]
	s.used[t] = true
	for _, p := range t.postings {
		m := &s.matches[p.doc]
		if m.word != s.word {
			m.word, m.wordScore, m.wordHeading, m.evidence = s.word, 0, 0, m.evidence+evidence
		}
		if score := worth * p.frequency; score > m.wordScore {
			m.score, m.wordScore = m.score+score-m.wordScore, score
		}
		if isNew && p.heading > m.wordHeading {
			m.heading, m.wordHeading = m.heading+p.heading-m.wordHeading, p.heading
		}
	}
}

func (x *Index) term(text string) *term {
	if id, ok := x.ids[text]; ok {
		return &x.terms[id]
	}
	return nil
}

// ArgumentText returns the names and descriptions of a schema's arguments, for [Document].
func ArgumentText(schema json.RawMessage) string {
	var texts []string
	root, _ := rawjson.ParseObject(schema)
	for _, p := range root.Object("properties") {
		property, _ := rawjson.ParseObject(p.Value)
		texts = append(texts, p.Name, property.Text("description"))
	}
	return strings.Join(texts, " ")
}
