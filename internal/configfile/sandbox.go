package configfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Sandbox is what a server's entry says of its sandbox.
type Sandbox struct {
	Read, Write         []string
	DenyRead, DenyWrite []string
	Network             *bool // nil if the entry does not say
}

// sandboxKeys is a sandbox object, with our keys and VS Code's.
type sandboxKeys struct {
	Read       []string        `json:"read" config:"path"`
	Write      []string        `json:"write" config:"path"`
	Network    json.RawMessage `json:"network"` // a boolean, or VS Code's domains
	Filesystem *struct {
		AllowWrite []string `json:"allowWrite" config:"path"`
		DenyRead   []string `json:"denyRead" config:"path"`
		DenyWrite  []string `json:"denyWrite" config:"path"`
	} `json:"filesystem"`
}

// Sandbox reads the keys sandbox and sandboxEnabled of a server that runs in dir. It returns nil for no sandbox.
func (f *File) Sandbox(entry rawjson.Object, dir string) (*Sandbox, error) {
	var enabled *bool
	var objects []json.RawMessage
	for _, m := range entry {
		if m.Name == "sandbox" && rawjson.IsObject(m.Value) {
			objects = append(objects, m.Value)
			continue
		}
		if err := f.Decode(m.Name, m.Value, &enabled, ""); err != nil {
			return nil, err
		}
	}
	if enabled == nil && objects == nil || enabled != nil && !*enabled {
		return nil, nil
	}
	s := &Sandbox{}
	if slices.ContainsFunc(entry, func(m rawjson.Member) bool { return m.Name == "sandboxEnabled" }) {
		// In VS Code such a server can read its project, reaches no domain that is not named,
		// and also gets the rules at the top of the file.
		s.Read, s.Network = slices.Compact([]string{cmp.Or(dir, "."), cmp.Or(f.Project, ".")}), new(false)
		objects = append([]json.RawMessage{f.Root.Get("sandbox"), f.Root.Object("mcp").Get("sandbox")}, objects...)
	}
	for _, object := range objects {
		if !rawjson.IsObject(object) {
			continue
		}
		if err := f.addToSandbox(s, object); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (f *File) addToSandbox(s *Sandbox, object json.RawMessage) error {
	var keys sandboxKeys
	if err := f.Decode("sandbox", object, &keys, ""); err != nil {
		return err
	}
	s.Read, s.Write = append(s.Read, keys.Read...), append(s.Write, keys.Write...)
	if files := keys.Filesystem; files != nil {
		s.Write = append(s.Write, files.AllowWrite...)
		s.DenyRead, s.DenyWrite = append(s.DenyRead, files.DenyRead...), append(s.DenyWrite, files.DenyWrite...)
	}
	if keys.Network == nil {
		return nil
	}
	if !rawjson.IsObject(keys.Network) {
		return f.Decode("sandbox.network", keys.Network, &s.Network, "")
	}
	var domains struct {
		Allowed []string `json:"allowedDomains"`
		Denied  []string `json:"deniedDomains"`
	}
	if err := f.Decode("sandbox.network", keys.Network, &domains, "literal"); err != nil {
		return err
	}
	open := slices.Contains(domains.Allowed, "*") && len(domains.Denied) == 0
	if !open && len(domains.Allowed) > 0 {
		return errors.New(`sandbox.network: a list of domains can't be enforced; set "network" to true or false, or "allowedDomains" to ["*"] or []`)
	}
	s.Network = &open
	return nil
}
