package httpx

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Secrets collects the values of a config that must not be shown. Where a peer repeats
// one, a label such as {{header Authorization}} takes its place. The zero value is empty.
type Secrets struct{ all []secret }

type secret struct {
	name, value string
	part        int  // 0 for a whole value
	isKey       bool // its name says that it is a key or a password
}

// The lengths below which hiding a value would garble ordinary text and protect little.
const (
	shortSecret = 4
	longSecret  = 8
)

// Add adds a value, and the parts of it that a peer may show alone: each line of a
// key, a token without its "Bearer", the password of a URL, one cookie of several.
func (s *Secrets) Add(kind, name, value string) {
	parts := append([]string{value}, strings.Split(value, "\n")...)
	if _, token, ok := strings.Cut(value, " "); ok && kind == "header" {
		parts = append(parts, token)
	}
	if u, err := url.Parse(value); err == nil {
		password, _ := u.User.Password()
		parts = append(parts, password)
	}
	if kind == "header" {
		fields := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(" ;=,", r) })
		parts = append(parts, slices.DeleteFunc(fields, func(field string) bool { return len(field) < longSecret })...)
	}
	isKey := slices.ContainsFunc([]string{"auth", "key", "token", "secret", "pass"}, func(word string) bool {
		return strings.Contains(strings.ToLower(name), word)
	})
	for i, part := range parts {
		s.all = append(s.all, secret{kind + " " + name, strings.TrimSpace(part), i, isKey})
	}
}

// AddHeaders adds the values of request headers.
func (s *Secrets) AddHeaders(headers map[string]string) {
	for name, value := range headers {
		s.Add("header", name, value)
	}
}

// AddURL adds the credentials and the query of a URL, and any long step of its path.
func (s *Secrets) AddURL(u *url.URL) {
	if u.User != nil {
		password, _ := u.User.Password()
		s.Add("url", "password", cmp.Or(password, u.User.Username()))
		s.Add("url", "user", u.User.Username())
		s.Add("url", "credentials", base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password)))
	}
	s.Add("url", "query", u.RawQuery)
	for name, values := range u.Query() {
		for _, value := range values {
			s.Add("query", name, value)
		}
	}
	s.AddPath(u.EscapedPath())
}

// AddPath adds the long steps of an escaped path, of which any may be a key. A step
// that reads like a word counts only together with its slash.
func (s *Secrets) AddPath(path string) {
	var keys []string
	for step := range strings.SplitSeq(path, "/") {
		decoded, _ := url.PathUnescape(step)
		switch {
		case len(decoded) < longSecret:
		case len(decoded) < 20 && !strings.ContainsAny(decoded, "0123456789"):
			keys = append(keys, "/"+step, "/"+decoded)
		default:
			keys = append(keys, step, decoded, url.QueryEscape(decoded))
		}
	}
	for i, key := range keys {
		s.Add("path", strconv.Itoa(i), key)
	}
}

// Redactor returns what puts labels in place of all but the very short values.
func (s *Secrets) Redactor() *strings.Replacer { return s.redactor(shortSecret) }

// SparingRedactor is for text that a model has to read. It leaves a short value, such
// as a version, unless its name says that it is a key.
func (s *Secrets) SparingRedactor() *strings.Replacer { return s.redactor(longSecret) }

func (s *Secrets) redactor(length int) *strings.Replacer {
	var pairs []string
	for _, one := range s.longestFirst() {
		if len(one.value) >= length || one.isKey && len(one.value) >= shortSecret {
			pairs = append(pairs, one.value, "{{"+one.name+"}}")
		}
	}
	return strings.NewReplacer(pairs...)
}

// Reversible returns what puts labels in place of the long values, and what puts those
// back. A part of a value has its number in the label. Lock files store these labels,
// so what one stands for must not change.
func (s *Secrets) Reversible() (hide, show *strings.Replacer) {
	var hiding, showing []string
	for _, one := range s.longestFirst() {
		label := "{{" + one.name + "}}"
		if one.part > 0 {
			label = fmt.Sprintf("{{%s %d}}", one.name, one.part)
		}
		if len(one.value) >= longSecret {
			hiding, showing = append(hiding, one.value, label), append(showing, label, one.value)
		}
	}
	return strings.NewReplacer(hiding...), strings.NewReplacer(showing...)
}

func (s *Secrets) longestFirst() []secret {
	return slices.SortedFunc(slices.Values(s.all), func(a, b secret) int {
		return cmp.Or(len(b.value)-len(a.value), a.part-b.part, strings.Compare(a.name, b.name))
	})
}
