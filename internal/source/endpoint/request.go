// Package endpoint turns a tool's arguments into an HTTP request, in which they
// stay data, and sends it once.
package endpoint

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// An Endpoint says where each argument goes. One that neither a Param nor the Body
// takes goes in the query.
type Endpoint struct {
	Method string
	URL    *Template
	Params []Param
	Body   Body
	Accept string
	Keys   []Key
}

// A Param sends one argument outside the body.
type Param struct {
	Arg     string
	Name    string // in the request
	In      string // "path" for any placeholder, or "query", "header" or "cookie"
	Style   Style
	Default json.RawMessage
}

// request builds the request for args, an object. The fixed headers win over any
// that an argument sets.
func (e *Endpoint) request(ctx context.Context, args json.RawMessage, fixed http.Header) (*http.Request, error) {
	rest, err := rawjson.ParseObject(args)
	if err != nil {
		return nil, err
	}
	if err := e.checkRepeatedNames(rest); err != nil {
		return nil, err
	}
	given := make(map[string]json.RawMessage, len(rest))
	for _, m := range rest {
		given[m.Name] = m.Value
	}
	var query, cookies []pair
	values, header, taken := map[string]string{}, http.Header{}, map[string]bool{}
	for _, p := range e.Params {
		value := given[p.Arg]
		taken[p.Arg] = true
		if rawjson.IsNull(value) {
			value = p.Default
		}
		switch {
		case rawjson.IsNull(value):
		case p.In == "path":
			values[p.Name] = p.Style.single(p.Name, value, escapeAll)
		case p.In == "query":
			query = append(query, p.Style.pairs(p.Name, value, escapeAll)...)
		case p.In == "cookie":
			cookies = append(cookies, p.Style.pairs(p.Name, value, escapeCookie)...)
		default:
			line := p.Style.single(p.Name, value, verbatim)
			if strings.ContainsFunc(line, isControl) {
				return nil, fmt.Errorf("%q is a header, so it can't hold a line break or another control character", p.Arg)
			}
			header.Set(p.Name, line)
		}
	}
	rest = slices.DeleteFunc(rest, func(m rawjson.Member) bool { return taken[m.Name] || e.Body.Arg != "" && m.Name == e.Body.Arg })
	var body json.RawMessage
	if e.Body.Arg != "" {
		body = given[e.Body.Arg]
	} else if e.Body.Encoding != "" {
		body, rest = rest.JSON(), nil
	}
	for _, m := range rest {
		if !rawjson.IsNull(m.Value) {
			query = append(query, Style{}.pairs(m.Name, m.Value, escapeAll)...)
		}
	}
	u, err := e.URL.expand(values, query)
	if err != nil {
		return nil, err
	}
	var data []byte
	if body != nil && (e.Body.Encoding == JSON || !rawjson.IsNull(body)) {
		var contentType string
		data, contentType, err = e.Body.encode(body)
		if err != nil {
			return nil, err
		}
		header.Set("Content-Type", contentType)
	}
	req, err := http.NewRequestWithContext(ctx, e.Method, "", bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	req.URL, req.Header, req.Host = u, header, fixed.Get("Host")
	header.Set("Accept", cmp.Or(e.Accept, "*/*"))
	for name, lines := range fixed {
		if name != "Content-Type" || e.Body.Encoding != Multipart { // which needs its boundary
			header[name] = lines
		}
	}
	if err := addCookies(header, cookies); err != nil {
		return nil, err
	}
	return req, addKeys(req, e.Keys)
}

// maxRepeatedNames bounds the bytes of the names in a query or a form. Those repeat a name for each
// value under it, so a long name over a long list would make a huge request of small arguments.
const maxRepeatedNames = 16 << 20

func (e *Endpoint) checkRepeatedNames(args rawjson.Object) error {
	wholeBody := e.Body.Encoding != "" && e.Body.Encoding != Form && e.Body.Encoding != Multipart
	size := 0
	for _, m := range args {
		isParam := slices.ContainsFunc(e.Params, func(p Param) bool { return p.Arg == m.Name })
		if inBody := e.Body.Arg == "" || e.Body.Arg == m.Name; isParam || !inBody || !wholeBody {
			size += namesSize(m.Value, len(m.Name), 0)
		}
		if size > maxRepeatedNames {
			return fmt.Errorf("as a query or a form, their names would take more than %d MiB", maxRepeatedNames>>20)
		}
	}
	return nil
}

// namesSize returns the most bytes of names that any style writes for a value whose own name has that length.
func namesSize(value json.RawMessage, nameLength, depth int) int {
	size := nameLength
	if all, kind := parts(value); kind != 0 && depth <= maxNesting {
		for i := 0; i < len(all) && size <= maxRepeatedNames; i++ {
			size += namesSize(all[i].Value, nameLength+len(all[i].Name), depth+1)
		}
	}
	return size
}

// escapeCookie leaves what a cookie may hold, as a server need not decode one.
func escapeCookie(s string) string { return escape(s, "!#$%&'()*+/:<>?@[]^`{|}=") }

func addCookies(header http.Header, cookies []pair) error {
	if cookies == nil {
		return nil
	}
	line := header.Get("Cookie")
	fixed, _ := http.ParseCookie(line)
	for _, c := range cookies {
		if strings.Contains(c.key, "=") || slices.ContainsFunc(fixed, func(f *http.Cookie) bool { return f.Name == c.key }) {
			return fmt.Errorf("the cookie %q can't be set", c.key)
		}
	}
	header.Set("Cookie", strings.TrimPrefix(line+"; "+joinPairs(cookies, "; "), "; "))
	return nil
}
