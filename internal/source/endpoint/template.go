package endpoint

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/httpx"
)

// A Template is a URL with {placeholders} in its path and query.
type Template struct {
	origin   url.URL
	segments []pattern // of the path
	pairs    []pattern // of the query
	keys     map[string]bool

	// Public is the end of the path that a published document gives, and so holds no key.
	Public string
}

// A pattern holds escaped text at its even positions and placeholders at its odd ones.
type pattern []string

// ParseTemplate parses a URL. Its errors show no part of it.
func ParseTemplate(s string) (*Template, error) {
	s, _, _ = strings.Cut(strings.TrimSpace(s), "#")
	s, query, _ := strings.Cut(s, "?")
	scheme, rest, _ := strings.Cut(s, "://")
	host, path, _ := strings.Cut(rest, "/")
	if strings.ContainsAny(scheme+host, "{}") {
		return nil, errors.New("a placeholder can stand in the URL's path or query, but not in its host")
	}
	origin, err := httpx.ParseURL(scheme + "://" + host)
	if err != nil {
		return nil, err
	}
	t := &Template{origin: *origin, keys: map[string]bool{}}
	t.segments, err = parsePatterns(strings.Split(path, "/"))
	if err != nil {
		return nil, err
	}
	t.pairs, err = parsePatterns(strings.FieldsFunc(query, func(r rune) bool { return r == '&' }))
	if err != nil {
		return nil, err
	}
	for _, pair := range t.pairs {
		key, _, hasValue := strings.Cut(pair[0], "=")
		if !hasValue && len(pair) > 1 {
			return nil, errors.New("a placeholder in the URL's query must come after a name and =")
		}
		key, _ = url.QueryUnescape(key) // parsePatterns has checked it
		t.keys[key] = true
	}
	return t, nil
}

func parsePatterns(texts []string) ([]pattern, error) {
	patterns := make([]pattern, len(texts))
	for i, rest := range texts {
		for more := true; more; {
			var literal, name string
			literal, rest, more = strings.Cut(rest, "{")
			if _, err := url.PathUnescape(literal); err != nil {
				return nil, errors.New("a % in the URL must be written %25")
			}
			patterns[i] = append(patterns[i], escape(literal, "%!$&'()*+,;=:@/?[]"))
			closed := true
			if more {
				name, rest, closed = strings.Cut(rest, "}")
				patterns[i] = append(patterns[i], name)
			}
			if !closed || more && name == "" || strings.ContainsAny(literal+name, "{}") {
				return nil, errors.New("the URL has a brace that is not part of a {placeholder}")
			}
		}
	}
	return patterns, nil
}

// Origin returns the scheme and host, which no argument can change.
func (t *Template) Origin() *url.URL { return &url.URL{Scheme: t.origin.Scheme, Host: t.origin.Host} }

// Placeholders returns the names in the path and those in the query.
func (t *Template) Placeholders() (path, query []string) {
	return placeholders(t.segments), placeholders(t.pairs)
}

// HasKey reports whether the template's query has a parameter of that name.
func (t *Template) HasKey(key string) bool { return t.keys[key] }

func placeholders(patterns []pattern) (names []string) {
	for _, p := range patterns {
		for i := 1; i < len(p); i += 2 {
			if !slices.Contains(names, p[i]) {
				names = append(names, p[i])
			}
		}
	}
	return names
}

// fill returns the text of p, or the name of a placeholder that has no value.
func (p pattern) fill(values map[string]string) (text, missing string) {
	for i, part := range p {
		if i%2 == 1 {
			var ok bool
			part, ok = values[part]
			if !ok {
				return "", p[i]
			}
		}
		text += part
	}
	return text, ""
}

// expand fills in values, which are escaped, and adds more to the query. A query
// parameter whose placeholder has no value is left out.
func (t *Template) expand(values map[string]string, more []pair) (*url.URL, error) {
	u := t.origin
	for _, p := range t.segments {
		segment, missing := p.fill(values)
		if missing != "" {
			return nil, fmt.Errorf("%q is required", missing)
		}
		if len(p) > 1 && changesPath(segment) {
			return nil, fmt.Errorf(`%q is part of the path, so it can't be empty or have "." or ".." as a step`, p[1])
		}
		u.RawPath += "/" + segment
	}
	u.Path, _ = url.PathUnescape(u.RawPath) // every part is escaped
	var query []string
	for _, p := range t.pairs {
		if text, missing := p.fill(values); missing == "" {
			query = append(query, text)
		}
	}
	for _, p := range more {
		if key, _ := url.QueryUnescape(p.key); t.keys[key] {
			return nil, fmt.Errorf("the query parameter %q is fixed", key)
		}
		query = append(query, p.String())
	}
	u.RawQuery = strings.Join(query, "&")
	return &u, nil
}

// changesPath reports whether a server could read segment as a way to another
// resource. Some decode %2F before they resolve the dots.
func changesPath(segment string) bool {
	segment, _ = url.PathUnescape(segment)
	steps := strings.FieldsFunc(segment, func(r rune) bool { return r == '/' || r == '\\' })
	return len(steps) == 0 || slices.Contains(steps, "..") || slices.Contains(steps, ".")
}

// escape percent-encodes all but the unreserved characters and those in keep.
func escape(s, keep string) string {
	const hex = "0123456789ABCDEF"
	out := make([]byte, 0, len(s))
	for _, c := range []byte(s) {
		if 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || strings.IndexByte("-._~", c) >= 0 || strings.IndexByte(keep, c) >= 0 {
			out = append(out, c)
		} else {
			out = append(out, '%', hex[c>>4], hex[c&15])
		}
	}
	return string(out)
}
