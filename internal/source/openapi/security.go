package openapi

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/source/endpoint"
)

func (d *Document) schemes() *node {
	return cmp.Or(d.root.Get("components").Get("securitySchemes"), d.root.Get("securityDefinitions"))
}

// checkSecurity returns an error for a key whose scheme the document does not have.
func (d *Document) checkSecurity() error {
	for _, name := range slices.Sorted(maps.Keys(d.opts.Security)) {
		if _, ok := d.place(name); !ok {
			return fmt.Errorf("security: the document has no scheme %q that takes a key; it has %q", name, d.schemes().Keys())
		}
	}
	return d.err
}

var bearer = endpoint.Key{In: "header", Name: "Authorization", Scheme: "Bearer"}

// place returns where the key of the named scheme goes, or false if it takes none.
func (d *Document) place(name string) (endpoint.Key, bool) {
	scheme, key := d.resolve(d.schemes().Get(name)), bearer
	switch kind, word := strings.ToLower(scheme.Text("type")), strings.ToLower(scheme.Text("scheme")); {
	case kind == "basic", kind == "http" && word == "basic":
		key.Scheme = "Basic"
	case kind == "oauth2", kind == "openidconnect", kind == "http" && word == "bearer":
	case kind == "http" && word != "" && word != "digest": // which needs a challenge
		key.Scheme = scheme.Text("scheme")
	case kind == "apikey":
		key = endpoint.Key{In: scheme.Text("in"), Name: scheme.Text("name")}
		// Swagger 2.0 has no bearer scheme, so documents describe one as a key in this header.
		if strings.EqualFold(key.Name, bearer.Name) && strings.Contains(strings.ToLower(name+scheme.Text("description")), "bearer") {
			return bearer, true
		}
		return key, key.Name != "" && slices.Contains([]string{"header", "query", "cookie"}, key.In)
	default:
		return key, false
	}
	return key, true
}

// keys returns the credentials to send with op. An error says that the token alone is not enough.
func (d *Document) keys(op *Operation, t *endpoint.Template) ([]endpoint.Key, error) {
	if d.opts.Token == "" && len(d.opts.Security) == 0 {
		return nil, nil
	}
	choices := requirements(op.spec.Get("security"))
	if choices == nil && op.spec.Get("security").Is('[') {
		return nil, nil // the operation is public
	}
	if choices == nil {
		choices = requirements(d.root.Get("security"))
	}
	if choices == nil { // many documents define a scheme, and never say where it applies
		if len(d.opts.Security) > 1 {
			choices = append(choices, slices.Sorted(maps.Keys(d.opts.Security)))
		}
		for _, name := range d.schemes().Keys() {
			choices = append(choices, []string{name})
		}
	}
	slices.SortStableFunc(choices, func(a, b []string) int { return d.misfit(a) - d.misfit(b) })
	if d.opts.Token != "" && len(d.schemes().All()) == 0 {
		choices = [][]string{{""}} // with no scheme to go by, it is a bearer token
	}
	for _, names := range choices {
		if keys, ok := d.fill(names, t); ok {
			return keys, nil
		}
	}
	if d.opts.Token == "" {
		return nil, nil // the server will say what it lacks
	}
	return nil, fmt.Errorf("one token can't serve its security schemes, %q; give each its key in security", choices[0])
}

// requirements returns the choices in a security list, each the schemes that are needed together.
// Documents also write one choice with no list around it, and a scheme's name alone.
func requirements(security *node) (choices [][]string) {
	list := security.All()
	if security.Is('{') {
		list = []*node{security}
	}
	for _, requirement := range list {
		if requirement.Is('"') {
			choices = append(choices, []string{requirement.String()})
		} else if requirement.Keys() != nil {
			choices = append(choices, requirement.Keys())
		}
	}
	return choices
}

// misfit ranks the choices of schemes. Keys that are given by name come first, and a token is
// taken for a user and a password only if it looks like them.
func (d *Document) misfit(names []string) int {
	if slices.ContainsFunc(names, func(name string) bool { return d.opts.Security[name] != "" }) {
		return 0
	}
	if key, _ := d.place(names[0]); (key.Scheme == "Basic") == strings.Contains(d.opts.Token, ":") {
		return 1
	}
	return 2
}

// fill gives each of the schemes its key, and reports whether there is one for each. The
// token can go to one place.
func (d *Document) fill(names []string, t *endpoint.Template) (keys []endpoint.Key, ok bool) {
	tokenUsed := false
	for _, name := range names {
		key, takesKey := d.place(name)
		switch {
		case d.resolve(d.schemes().Get(name)).Text("type") == "mutualTLS":
			continue // that is up to the HTTP client
		case !takesKey && d.schemes().Get(name) != nil:
			return nil, false
		case hasKey(keys, key.In, key.Name), key.In == "header" && d.client.HasHeader(key.Name), key.In == "query" && t.HasKey(key.Name):
			continue
		}
		key.Value = d.opts.Security[name]
		if key.Value == "" && !tokenUsed {
			key.Value, tokenUsed = d.opts.Token, true
		}
		if key.Value == "" {
			return nil, false
		}
		keys = append(keys, key)
	}
	return keys, true
}

func hasKey(keys []endpoint.Key, in, name string) bool {
	return slices.ContainsFunc(keys, func(k endpoint.Key) bool {
		return k.In == in && (k.Name == name || in == "header" && strings.EqualFold(k.Name, name))
	})
}
