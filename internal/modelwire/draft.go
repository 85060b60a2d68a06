package modelwire

import (
	"encoding/json"
	"slices"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A draft is a JSON object that arrives in pieces. The zero draft is empty.
type draft struct {
	members rawjson.Object
	index   map[string]int
}

func (d *draft) get(name string) json.RawMessage {
	if i, ok := d.index[name]; ok {
		return d.members[i].Value
	}
	return nil
}

func (d *draft) text(name string) string { return rawjson.Unquote(d.get(name)) }

func (d *draft) set(name string, value json.RawMessage) {
	i, ok := d.index[name]
	if !ok {
		if d.index == nil {
			d.index = map[string]int{}
		}
		i, d.index[name] = len(d.members), len(d.members)
		d.members = append(d.members, rawjson.Member{Name: name})
	}
	d.members[i].Value = slices.Clip(value) // so that extend never writes into an event
}

// extend joins a string onto a string, or a list onto a list, in their encoded
// form: a character whose two escapes come in two pieces stays whole. Null adds
// nothing, and any other value replaces the member.
func (d *draft) extend(name string, value json.RawMessage) {
	old := d.get(name)
	switch {
	case rawjson.IsNull(value):
	case old == nil || old[0] != value[0] || value[0] != '"' && value[0] != '[':
		d.set(name, value)
	case value[0] == '"':
		d.members[d.index[name]].Value = append(old[:len(old)-1], value[1:]...)
	case len(elements(old)) == 0:
		d.set(name, value)
	case len(elements(value)) > 0:
		d.members[d.index[name]].Value = append(append(old[:len(old)-1], ','), value[1:]...)
	}
}

// update sets a member, unless value is null, or blank where there is a value already.
func (d *draft) update(name string, value json.RawMessage) {
	if !rawjson.IsNull(value) && (string(value) != `""` || d.get(name) == nil) {
		d.set(name, value)
	}
}
