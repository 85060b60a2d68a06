package upstream

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
)

// A Listing is what an instance offers at one moment. It never changes.
type Listing struct {
	Instructions string
	Capabilities rawjson.Object

	Selection
	Prompts, Resources, Templates []rawjson.Object

	// Digest is the same for listings with the same contents, and for no others.
	Digest [sha256.Size]byte

	callable map[string][]paramHeader // has each of Tools, by name
}

// A Selection is the tools of a server that are listed and can be called.
type Selection struct {
	Tools     []rawjson.Object
	Withheld  []string // the tools that differ from the lock file
	Unmatched []string // the entries of the tool filter that match no tool
}

// NewListing returns a listing with the contents of l, for [Config.Known].
func (p *Pool) NewListing(l Listing) *Listing {
	l.setTools(l.Selection, false, nil)
	return p.intern(&l)
}

// setTools sets the tools, less those whose headers can't be made, which it gives to passOver.
func (l *Listing) setTools(selection Selection, mirrorsParams bool, passOver func(tool string, err error)) {
	l.Selection = selection
	l.Tools, l.callable = nil, make(map[string][]paramHeader, len(selection.Tools))
	for _, tool := range selection.Tools {
		var headers []paramHeader
		if mirrorsParams {
			var err error
			headers, err = paramHeaders(tool.Get("inputSchema"))
			if err != nil {
				passOver(tool.Text("name"), err)
				continue
			}
		}
		l.Tools, l.callable[tool.Text("name")] = append(l.Tools, tool), headers
	}
}

func (l *Listing) digest() [sha256.Size]byte {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %s %q %q", l.Instructions, l.Capabilities.JSON(), l.Withheld, l.Unmatched)
	for _, headers := range l.callable {
		if len(headers) > 0 {
			fmt.Fprint(sum, "with headers")
			break
		}
	}
	var text []byte
	for _, list := range [][]rawjson.Object{l.Tools, l.Prompts, l.Resources, l.Templates} {
		fmt.Fprint(sum, len(list))
		for _, item := range list {
			text = item.Append(text[:0])
			sum.Write(text)
		}
	}
	return [sha256.Size]byte(sum.Sum(nil))
}

// tool returns the headers that a tool takes, or why it can't be called.
func (l *Listing) tool(name string) ([]paramHeader, error) {
	headers, ok := l.callable[name]
	switch {
	case ok:
		return headers, nil
	case slices.Contains(l.Withheld, name):
		return nil, fmt.Errorf("tool %q differs from the lock file, and did not run; review the change with %s", name, cmdline.Hint("lock --check --diff"))
	}
	return nil, fmt.Errorf("it no longer offers the tool %q", name)
}

// setTools sets the tools of l to those that may be called.
func (c *conn) setTools(l *Listing, tools []rawjson.Object) {
	l.setTools(c.cfg.Select(tools), c.mirrorsParams(), func(tool string, err error) {
		c.cfg.Logger.Warn("MCP server: passed over a tool", "server", c.cfg.Name, "tool", tool, "error", err)
	})
}

// Assume puts another listing in the place of [Config.Known], unless the server has spoken by now.
func (s *Server) Assume(known *Listing) {
	s.publish(nil, func(l *Listing) {
		if !s.spoken {
			*l = *known
		}
	})
}

// publish replaces the listing by an edited copy. What comes from a lost conn is out of date.
func (s *Server) publish(from *conn, edit func(*Listing)) {
	s.mu.Lock()
	before := s.listing.Load()
	edited := *before
	if from == nil || from.lost.Err() == nil {
		edit(&edited)
	}
	after := s.cfg.Pool.intern(&edited)
	s.listing.Store(after)
	s.mu.Unlock()
	if len(after.Withheld) > 0 && !slices.Equal(before.Withheld, after.Withheld) {
		s.cfg.Logger.Log(s.ctx, s.cfg.StateLevel, "MCP server: tools that differ from the lock file are withheld until "+cmdline.Hint("lock")+" is run", "server", s.cfg.Name, "tools", after.Withheld)
	}
	if len(after.Unmatched) > 0 && !slices.Equal(before.Unmatched, after.Unmatched) {
		s.cfg.Logger.Log(s.ctx, s.cfg.StateLevel, "MCP server: entries of its tool filter match no tool", "server", s.cfg.Name, "entries", after.Unmatched)
	}
	if after.Digest != before.Digest {
		s.cfg.OnListing(before, after)
	}
}
