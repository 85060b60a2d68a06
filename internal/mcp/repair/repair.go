// Package repair is the one place that changes what a server has sent because a client
// could not take it. Each rule answers to a check in an official client, or to a difference
// between revisions of MCP. Whatever no rule is about keeps its bytes.
//
// docs/serving.md lists the rules for users.
package repair

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A rule returns the value to send in place of a server's, or nil to leave it out.
// It returns the very same slice if nothing is wrong.
type rule func(json.RawMessage) json.RawMessage

// same reports whether a rule has left a value alone, without reading it.
func same(a, b json.RawMessage) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

// A shape has the rules for an object's members. Those that it does not name are left alone.
type shape map[string]rule

func (s shape) apply(o rawjson.Object) (rawjson.Object, bool) {
	return edit(o, func(m rawjson.Member) json.RawMessage {
		if repair := s[m.Name]; repair != nil {
			return repair(m.Value)
		}
		return m.Value
	})
}

// edit gives each member the value that repair returns for it, and reports whether any has
// changed. It sees every repeat of a name, as the Go client does.
func edit(o rawjson.Object, repair func(rawjson.Member) json.RawMessage) (_ rawjson.Object, changed bool) {
	for i, m := range o {
		value := repair(m)
		if same(value, m.Value) {
			continue
		}
		if !changed {
			o, changed = slices.Clone(o), true
		}
		o[i].Value = value
	}
	if changed {
		o = slices.DeleteFunc(o, func(m rawjson.Member) bool { return m.Value == nil })
	}
	return o, changed
}

// object returns the rule for an object of a shape. One that lacks a required member is left out.
func object(s shape, required ...string) rule {
	return editing(s.apply, required...)
}

// record returns the rule for an object whose members all follow one rule.
func record(each rule) rule {
	return editing(func(o rawjson.Object) (rawjson.Object, bool) {
		return edit(o, func(m rawjson.Member) json.RawMessage { return each(m.Value) })
	})
}

func editing(repair func(rawjson.Object) (rawjson.Object, bool), required ...string) rule {
	return func(value json.RawMessage) json.RawMessage {
		o, err := rawjson.ParseObject(value)
		o, changed := repair(o)
		switch {
		case err != nil || slices.ContainsFunc(required, func(name string) bool { return o.Get(name) == nil }):
			return nil
		case changed:
			return o.JSON()
		}
		return value
	}
}

// array returns the rule for an array whose items all follow one rule.
func array(each rule) rule {
	return func(value json.RawMessage) json.RawMessage {
		items, err := rawjson.ParseArray(value)
		if err != nil {
			return nil
		}
		changed := false
		for i, item := range items {
			items[i] = each(item)
			changed = changed || !same(items[i], item)
		}
		if !changed {
			return value
		}
		return rawjson.Array(slices.DeleteFunc(items, func(item json.RawMessage) bool { return item == nil })...)
	}
}

// only returns the rule that leaves out a value unless it passes a test.
func only(passes func(json.RawMessage) bool) rule {
	return func(value json.RawMessage) json.RawMessage {
		if passes(value) {
			return value
		}
		return nil
	}
}

// orElse returns a rule that sends other where the first would leave a value out.
func orElse(first rule, other string) rule {
	return func(value json.RawMessage) json.RawMessage {
		if repaired := first(value); repaired != nil {
			return repaired
		}
		return json.RawMessage(other)
	}
}

func oneOf(texts ...string) rule {
	return only(func(value json.RawMessage) bool { return slices.Contains(texts, rawjson.Unquote(value)) })
}

var (
	text      = only(isString)
	boolean   = only(isBoolean)
	anyObject = only(rawjson.IsObject)
)

func isString(value json.RawMessage) bool { return len(value) > 0 && value[0] == '"' }
func isArray(value json.RawMessage) bool  { return len(value) > 0 && value[0] == '[' }
func isBoolean(value json.RawMessage) bool {
	return string(value) == "true" || string(value) == "false"
}

// maxSafeInteger is the largest integer that the TypeScript client takes as one.
const maxSafeInteger = 1<<53 - 1

// isInteger reports whether both clients take value as an integer. Go does not take 1.0.
func isInteger(value json.RawMessage) bool {
	n, err := strconv.ParseInt(string(value), 10, 64)
	return err == nil && -maxSafeInteger <= n && n <= maxSafeInteger
}
