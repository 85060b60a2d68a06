// Package percaller handles the variables of a config file whose values differ by caller:
// ${caller:NAME}, ${header:NAME} and ${callerDir}.
//
// Reading a file puts a mark in the place of each. A mark holds a random text that is
// known only to this process, so nothing else can pass for one: not a value from Go,
// nor what another variable has expanded to.
package percaller

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// A mark is start, a variable in hex, and end. It is letters and digits, so a URL or a header with one still parses.
var (
	start = "var" + strings.ToLower(rand.Text()) + "x"
	marks = regexp.MustCompile(start + "([0-9a-f]+)" + end)
)

const end = "x"

// A Variable is what stands between the braces, such as "caller:TOKEN".
type Variable string

// Dir is the variable for the caller's private folder.
const Dir Variable = "callerDir"

// Mark returns the text that stands for the variable until a caller's value is known.
func (v Variable) Mark() (string, error) {
	name, isHeader := strings.CutPrefix(string(v), "header:")
	private := []string{"Authorization", "Proxy-Authorization", "Cookie", "Mcp-Session-Id"}
	if isHeader && slices.Contains(private, http.CanonicalHeaderKey(name)) {
		return "", fmt.Errorf("${%s} is the caller's credential for the gateway, which is never passed on; use ${caller:NAME} or oauth.exchange", v)
	}
	return start + hex.EncodeToString([]byte(v)) + end, nil
}

func variableOf(mark string) Variable {
	v, _ := hex.DecodeString(mark[len(start) : len(mark)-len(end)])
	return Variable(v)
}

// In returns the variables that the texts have marks of, sorted and each once.
func In(texts ...string) (variables []Variable) {
	for _, text := range texts {
		if strings.Contains(text, start) {
			for _, mark := range marks.FindAllString(text, -1) {
				variables = append(variables, variableOf(mark))
			}
		}
	}
	slices.Sort(variables)
	return slices.Compact(variables)
}

// StartsWithDir reports whether a path is in the caller's folder, and so is absolute.
func StartsWithDir(path string) bool {
	mark, _ := Dir.Mark()
	return strings.HasPrefix(path, mark)
}

// Show returns text with its variables as the file had them.
func Show(text string) string {
	return marks.ReplaceAllStringFunc(text, func(mark string) string { return "${" + string(variableOf(mark)) + "}" })
}

type headerKey struct{}

// WithHeader returns a context that has the headers of the HTTP request that a call came by.
func WithHeader(ctx context.Context, header http.Header) context.Context {
	return context.WithValue(ctx, headerKey{}, header)
}

// HeaderFrom returns what [WithHeader] was given, or nil.
func HeaderFrom(ctx context.Context) http.Header {
	header, _ := ctx.Value(headerKey{}).(http.Header)
	return header
}

// Values is what one caller has for the variables.
type Values struct {
	Caller string
	Vars   map[string]string
	Header http.Header
	Dir    func() (string, error) // makes the folder if need be
}

// Get returns the value of a variable. One that is missing or empty is an error that names it.
func (values *Values) Get(v Variable) (string, error) {
	kind, name, _ := strings.Cut(string(v), ":")
	switch {
	case v == Dir:
		return values.Dir()
	case kind == "header" && values.Header.Get(name) != "":
		return values.Header.Get(name), nil
	case kind == "header":
		return "", fmt.Errorf("it needs ${%s}, and the request has no header %s", v, name)
	case values.Vars[name] == "":
		return "", fmt.Errorf("it needs ${%s}, and the caller %q has no such value in its vars", v, values.Caller)
	}
	return values.Vars[name], nil
}

// Expand replaces the marks in text. Beside ${callerDir}, a value must not lead out of that folder.
func (values *Values) Expand(text string) (string, error) {
	inDir := slices.Contains(In(text), Dir)
	return values.expand(text, func(v Variable, value string) (string, error) {
		if inDir && v != Dir && (strings.ContainsAny(value, `/\`) || strings.Trim(value, ".") == "") {
			return "", fmt.Errorf("${%s} is part of a path in ${callerDir}, so it must be one name", v)
		}
		return value, nil
	})
}

// ExpandURL replaces the marks in a URL by their values, percent-encoded, so that none changes its shape.
func (values *Values) ExpandURL(text string) (string, error) {
	return values.expand(text, func(v Variable, value string) (string, error) {
		if strings.Trim(value, ".") == "" {
			return "", fmt.Errorf("${%s} is part of a URL, so it can't be only dots", v)
		}
		return strings.ReplaceAll(url.QueryEscape(value), "+", "%20"), nil
	})
}

func (values *Values) expand(text string, encode func(Variable, string) (string, error)) (string, error) {
	if !strings.Contains(text, start) {
		return text, nil
	}
	var failure error
	text = marks.ReplaceAllStringFunc(text, func(mark string) string {
		v := variableOf(mark)
		value, err := values.Get(v)
		if err == nil {
			value, err = encode(v, value)
		}
		if failure == nil {
			failure = err
		}
		return value
	})
	return text, failure
}
