package names

import (
	"cmp"
	"slices"
	"strings"
)

// A Source is one source of tools or prompts, and what it has now.
type Source struct {
	Kind   string // sources of one kind share out names by their prefixes
	Server string
	Prefix string // goes before each name, unless it is empty
	Items  []Item

	// Unordered says that the order of the items may differ from one start to the next.
	Unordered bool
	// Own says that the items keep their names even if another source has been using them.
	Own bool
	// Starting says that it may yet list items, which later sources with its prefix must not take.
	Starting bool
}

// An Item is a tool or a prompt, as its source calls it.
type Item struct {
	Name string
	Key  string // tells it from others of that name, and goes into a hash; the default is Name
}

// An Origin says which item of which source a name was made for.
type Origin struct {
	Kind, Server string
	Item         Item
	Repeat       int // counts the earlier items of that source that are the same
}

// An Assignment is the name of an item.
type Assignment struct {
	Origin Origin
	Name   string // "" while the item is held back for a source that is starting
}

// An Allocator settles which item has which name. The zero value has given none.
type Allocator struct{ live map[liveKey]string }

type liveKey struct {
	Origin
	prefix string
}

// Natural returns the name that an item of s has unless it clashes.
func (s *Source) Natural(item string) string { return Derive(s.Prefix, item, s.Server, item) }

// Stem returns what the natural names of s start with.
func (s *Source) Stem() string {
	if s.Prefix == "" {
		return ""
	}
	return Clean(s.Prefix + "_")
}

// Assign names the items of the sources, which come in order of precedence with any Own
// one first. An item gets its natural name, or else that name with a hash of its origin.
//
//  1. An Own item has its natural name.
//  2. An item keeps the name that it had last time.
//  3. Among sources of one kind, a name belongs to those with the longest prefix that it
//     starts with. So the config alone settles a clash between different prefixes.
//  4. Otherwise the earlier source has it. Later ones with the same prefix wait while it starts.
func (a *Allocator) Assign(sources []Source) [][]Assignment {
	all, taken := make([][]Assignment, len(sources)), map[string]bool{}
	stems := map[[2]string]bool{}
	for i := range sources {
		s := &sources[i]
		stems[[2]string{s.Kind, s.Stem()}] = true
		all[i] = s.origins()
		for j := range all[i] {
			if name := a.live[liveKey{all[i][j].Origin, s.Prefix}]; name != "" && !taken[name] {
				all[i][j].Name, taken[name] = name, true
			}
		}
		if s.Own {
			s.nameRest(all[i], taken, nil)
		}
	}
	starting := map[string]bool{}
	a.live = make(map[liveKey]string, len(a.live))
	for i := range sources {
		s := &sources[i]
		if !starting[s.Stem()] {
			s.nameRest(all[i], taken, stems)
		}
		starting[s.Stem()] = starting[s.Stem()] || s.Starting
		for _, item := range all[i] {
			a.live[liveKey{item.Origin, s.Prefix}] = item.Name
		}
	}
	return all
}

func (s *Source) origins() []Assignment {
	items, seen := make([]Assignment, len(s.Items)), make(map[Item]int, len(s.Items))
	for i, item := range s.Items {
		items[i].Origin = Origin{s.Kind, s.Server, item, seen[item]}
		seen[item]++
	}
	return items
}

// nameRest names the items of s that have no name yet.
func (s *Source) nameRest(items []Assignment, taken map[string]bool, stems map[[2]string]bool) {
	// Where the order can't decide between "a.b" and "a_b", the one that needs no change comes first.
	var unchanged, changed []*Assignment
	for i := range items {
		switch item := &items[i]; {
		case item.Name != "":
		case !s.Unordered || Clean("_"+item.Origin.Item.Name) == "_"+item.Origin.Item.Name:
			unchanged = append(unchanged, item)
		default:
			changed = append(changed, item)
		}
	}
	slices.SortStableFunc(changed, func(a, b *Assignment) int { return strings.Compare(a.Origin.Item.Name, b.Origin.Item.Name) })
	for _, item := range append(unchanged, changed...) {
		name := s.Natural(item.Origin.Item.Name)
		for clash := taken[name] || s.yields(name, stems); clash; clash = taken[name] {
			name = Hashed(name, s.Server, cmp.Or(item.Origin.Item.Key, item.Origin.Item.Name), name)
		}
		item.Name, taken[name] = name, true
	}
}

// yields reports whether a source of the same kind has a longer prefix that name starts with.
func (s *Source) yields(name string, stems map[[2]string]bool) bool {
	for i := len(s.Stem()); i < len(name)-1; i++ {
		if name[i] == '_' && stems[[2]string{s.Kind, name[:i+1]}] {
			return true
		}
	}
	return false
}
