package toolschema

import (
	"cmp"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/jsontree"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/names"
)

// define gives the target of ref an entry in $defs, and returns the reference to that.
func (n *normalizer) define(ref string) raw {
	target := n.resolve(ref)
	if target == nil {
		n.lossy = true
		return nil
	}
	name, ok := n.names[target]
	if !ok {
		name = names.Clean(cmp.Or(ref[strings.LastIndexAny(ref, "/#")+1:], "root"))
		for n.taken[name] {
			name = names.Hashed(name, ref)
		}
		n.names[target], n.taken[name] = name, true
		n.defs = append(n.defs, rawjson.Member{Name: name, Value: target.JSON})
	}
	return rawjson.Quote(defsPrefix + name)
}

func (n *normalizer) resolve(ref string) *jsontree.Node {
	document, anchor, steps := jsontree.SplitRef(ref)
	if len(steps) >= 2*maxDepth {
		return nil
	}
	at := n.root
	if id := cmp.Or(anchor, document); id != "" {
		if n.anchors == nil {
			n.anchors = map[string]*jsontree.Node{}
			n.findAnchors(n.root, 0)
		}
		at = n.anchors[id]
	}
	return at.At(steps)
}

func (n *normalizer) findAnchors(at *jsontree.Node, depth int) {
	for _, keyword := range []string{"$id", "$anchor"} {
		if id := at.Get(keyword); id != nil {
			n.anchors[strings.Trim(rawjson.Unquote(id.JSON), "#")] = at
		}
	}
	for _, child := range at.All() {
		if depth < 2*maxDepth {
			n.findAnchors(child, depth+1)
		}
	}
}
