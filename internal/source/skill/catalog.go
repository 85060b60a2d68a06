package skill

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/source/search"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

const (
	maxListing     = 12_000 // bytes of one page of the list, as JSON text
	maxMatches     = 10     // on one page of a search
	maxDescription = 1024   // the format's own limit
	minDescription = 60     // a shorter start of a description says too little
)

// A Catalog is a set of skills, as a model is told of it. It does not change.
type Catalog struct {
	Folders []*Folder // sorted by name

	byName map[string]*Folder
	index  func() *search.Index
}

// NewCatalog returns the catalog of the skills, which it keeps.
func NewCatalog(byName map[string]*Folder) *Catalog {
	c := &Catalog{byName: byName}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		c.Folders = append(c.Folders, byName[name])
	}
	c.index = sync.OnceValue(func() *search.Index {
		docs := make([]search.Document, len(c.Folders))
		for i, f := range c.Folders {
			docs[i] = search.Document{Name: f.Name, Alias: f.OwnName, Description: f.Description}
		}
		return search.New(docs)
	})
	return c
}

// Summary tells a model of the skills in at most limit bytes. It gives the most that fits: their
// descriptions, the starts of those, their names, or only their number.
func (c *Catalog) Summary(limit int) string {
	const (
		intro = "Skills are instructions for particular tasks. " +
			"When a task fits one of these, first call the skill tool with its name, and follow what it returns.\n"
		more = "\n\nTo learn more of them, call the skill tool with a query, or with no arguments."
	)
	if text := intro + lines(c.Folders, limit); len(text) <= limit {
		return text
	}
	for each := limit / 2; each >= minDescription; each = each * 3 / 4 {
		if text := intro + lines(c.Folders, each) + more; len(text) <= limit {
			return text
		}
	}
	if text := intro + "\n" + joinNames(c.Folders) + more; len(text) <= limit {
		return text
	}
	return fmt.Sprintf("Skills are instructions for particular tasks, and there are %d. Before you start a task, call the skill tool "+
		"with a few words about it as query. If a skill fits, call the tool with its name, and follow what it returns. "+
		"With no arguments, the tool lists all skills.", len(c.Folders))
}

func lines(folders []*Folder, descriptionLimit int) string {
	var b strings.Builder
	for _, f := range folders {
		b.WriteString("\n- " + f.Name + ": " + textfile.Brief(f.Description, descriptionLimit))
	}
	return b.String()
}

func joinNames(folders []*Folder) string {
	names := make([]string, len(folders))
	for i, f := range folders {
		names[i] = f.Name
	}
	return strings.Join(names, ", ")
}

// List returns a page of the skills that match a query or, if that is blank, of all. It
// passes over the first offset of them.
func (c *Catalog) List(query string, offset int) string {
	offset = min(offset, len(c.Folders))
	page := search.PageOf(c.Folders, offset, len(c.Folders))
	if strings.TrimSpace(query) != "" {
		page = search.PageOf(c.search(query, offset+maxMatches+1), offset, maxMatches)
	}
	if len(page.Items) == 0 {
		return fmt.Sprintf("No skill was found. With no arguments, this tool lists all %d.", len(c.Folders))
	}
	text, size := "To load a skill, call this tool with its name.\n", 0
	for i := range page.Items {
		line := lines(page.Items[i:i+1], maxDescription)
		size += len(rawjson.Quote(line))
		if size > maxListing && i > 0 {
			page.Items, page.More = page.Items[:i], true
			break
		}
		text += line
	}
	if page.More {
		text += fmt.Sprintf("\n\n[There are more. Call again with offset=%d for the next.]", offset+len(page.Items))
	}
	return text
}

func (c *Catalog) search(query string, limit int) (found []*Folder) {
	for _, i := range c.index().Search(query, limit, func(int) bool { return true }) {
		found = append(found, c.Folders[i])
	}
	return found
}

// Get returns the skill of that name, or nil.
func (c *Catalog) Get(name string) *Folder { return c.byName[name] }

// Find returns the skill of that name, or an error that helps to find the right one.
func (c *Catalog) Find(name string) (*Folder, error) {
	if f := c.byName[name]; f != nil {
		return f, nil
	}
	if all := joinNames(c.Folders); len(all) <= maxDescription {
		return nil, fmt.Errorf("there is no skill %q; the skills are %s", name, all)
	}
	if nearest := c.search(name, maxMatches); nearest != nil {
		return nil, fmt.Errorf("there is no skill %q; the nearest are %s", name, joinNames(nearest))
	}
	return nil, fmt.Errorf("there is no skill %q; to find one, give a query in place of the name", name)
}
