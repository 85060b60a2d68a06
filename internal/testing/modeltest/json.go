package modeltest

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

type object = map[string]any

func isObject(s string) bool {
	var o object
	return json.Unmarshal([]byte(s), &o) == nil && o != nil
}

func text(o object, name string) string {
	s, _ := o[name].(string)
	return s
}

func child(o object, name string) object {
	inner, _ := o[name].(object)
	return inner
}

func list(o object, name string) (objects []object) {
	values, _ := o[name].([]any)
	for _, v := range values {
		element, _ := v.(object)
		objects = append(objects, element)
	}
	return objects
}

// parts returns content as a list. A string is one part of the type kind.
func parts(o object, name, kind string) []object {
	if s, ok := o[name].(string); ok {
		return []object{{"type": kind, "text": s}}
	}
	return list(o, name)
}

func encode(v any) json.RawMessage {
	data, _ := json.Marshal(v)
	return data
}

// digest stands for values whatever their key order and escapes.
func digest(values ...any) string { return fmt.Sprintf("%.12x", sha256.Sum256(encode(values))) }

func with(o object, more object) object {
	o = maps.Clone(o)
	maps.Copy(o, more)
	return o
}

// pieces splits s as a stream would.
func pieces(s string) (list []string) {
	runes := []rune(s)
	for piece := range slices.Chunk(runes, max(4, len(runes)/64)) {
		list = append(list, string(piece))
	}
	return list
}
