package typeschema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"
)

// The validator says whether a value fits, but its errors follow the schema and not the
// value, and quote Go's internals. So once it has refused a value, a faultFinder looks
// for the place and the reason, in words that a model can act on. It never decides.

// A fault is one way in which a value does not fit its schema.
type fault struct {
	path    string // such as body.items[0].role
	depth   int
	text    string
	choices []string // what the value must be, if the fault is in its type or is no allowed value
	badType bool
}

func (f *fault) Error() string {
	text := f.text
	if f.choices != nil {
		text = "must be " + either(f.choices) + text
	}
	if f.path == "" {
		return shorten(text)
	}
	return shorten(f.path) + ": " + shorten(text)
}

type faultFinder struct {
	root     *jsonschema.Schema
	depth    int
	steps    int // bounds the work where alternatives refer to each other
	patterns map[string]*regexp.Regexp
}

// Past these limits the validator's own words are used.
const (
	maxSteps   = 200_000
	maxNesting = 200
)

// A place is a position in a value. It is spelt out only for a fault.
type place struct {
	parent *place
	step   string
	index  int // used if step is empty
}

func (p *place) fault(format string, args ...any) *fault {
	f := &fault{text: fmt.Sprintf(format, args...)}
	var steps []string
	for ; p != nil; p = p.parent {
		steps = append(steps, cmp.Or(p.step, "["+strconv.Itoa(p.index)+"]"))
	}
	slices.Reverse(steps)
	f.path, f.depth = strings.TrimPrefix(strings.Join(steps, ""), "."), len(steps)
	return f
}

func (p *place) field(name string) *place { return &place{parent: p, step: "." + name} }

// find returns the first fault of value, or nil if it knows of none.
func (ff *faultFinder) find(s *jsonschema.Schema, value any, at *place) *fault {
	ff.steps++
	if ff.depth > maxNesting {
		ff.steps = maxSteps + 1
	}
	if s == nil || ff.steps > maxSteps {
		return nil
	}
	ff.depth++
	defer func() { ff.depth-- }()
	f := wrongChoice(s, value, at)
	if f != nil {
		return f
	}
	switch value := value.(type) {
	case float64:
		f = numberFault(s, value, at)
	case string:
		f = ff.stringFault(s, value, at)
	case []any:
		f = ff.listFault(s, value, at)
	case map[string]any:
		f = ff.objectFault(s, value, at)
	}
	if f != nil {
		return f
	}
	return ff.combinedFault(s, value, at)
}

var typeWords = map[string]string{
	"null": "null", "boolean": "true or false", "integer": "an integer", "number": "a number", "string": "a string", "array": "a list", "object": "an object",
}

func typeOf(value any) string {
	switch value := value.(type) {
	case bool:
		return "boolean"
	case float64:
		if value == math.Trunc(value) {
			return "integer"
		}
		return "number"
	case string:
		return "string"
	case []any:
		return "array"
	case map[string]any:
		return "object"
	}
	return "null"
}

// wrongChoice checks the keywords that list what a value may be.
func wrongChoice(s *jsonschema.Schema, value any, at *place) *fault {
	allowed := s.Enum
	if s.Const != nil {
		allowed = []any{*s.Const}
	}
	if allowed != nil && !slices.ContainsFunc(allowed, func(v any) bool { return jsonschema.Equal(v, value) }) {
		f := at.fault("")
		for _, v := range allowed {
			f.choices = append(f.choices, spell(v))
		}
		return f
	}
	types, actual := s.Types, typeOf(value)
	if s.Type != "" {
		types = []string{s.Type}
	}
	if types == nil || hasType(s, actual) || actual == "integer" && hasType(s, "number") {
		return nil
	}
	got := typeWords[actual]
	if actual != "string" && actual != "array" && actual != "object" {
		got = spell(value)
	}
	f := at.fault(", not %s", got)
	for _, name := range types {
		f.choices, f.badType = append(f.choices, typeWords[name]), true
	}
	return f
}

// spell writes a word as it is, and any other value as JSON.
func spell(value any) string {
	if text, ok := value.(string); ok && text != "" && !json.Valid([]byte(text)) && !strings.ContainsAny(text, " ,\n") {
		return text
	}
	data, _ := Encode(value)
	return string(data)
}

func either(choices []string) string { return join(choices, " or ") }

func join(words []string, beforeLast string) string {
	const most = 30
	switch n := len(words); {
	case n > most:
		return strings.Join(words[:most], ", ") + beforeLast + strconv.Itoa(n-most) + " others"
	case n > 1:
		return strings.Join(words[:n-1], ", ") + beforeLast + words[n-1]
	}
	return strings.Join(words, "")
}

func numberFault(s *jsonschema.Schema, n float64, at *place) *fault {
	switch {
	case s.Minimum != nil && n < *s.Minimum:
		return at.fault("must be at least %s", spell(*s.Minimum))
	case s.Maximum != nil && n > *s.Maximum:
		return at.fault("must be at most %s", spell(*s.Maximum))
	case s.ExclusiveMinimum != nil && n <= *s.ExclusiveMinimum:
		return at.fault("must be more than %s", spell(*s.ExclusiveMinimum))
	case s.ExclusiveMaximum != nil && n >= *s.ExclusiveMaximum:
		return at.fault("must be less than %s", spell(*s.ExclusiveMaximum))
	case s.MultipleOf != nil && math.Mod(n, *s.MultipleOf) != 0:
		return at.fault("must be a multiple of %s", spell(*s.MultipleOf))
	}
	return nil
}

func sizeFault(n int, least, most *int, unit string, at *place) *fault {
	switch {
	case least != nil && *least == 1 && n == 0:
		return at.fault("must not be empty")
	case least != nil && n < *least:
		return at.fault("must have at least %d %s, not %d", *least, unit, n)
	case most != nil && n > *most:
		return at.fault("must have at most %d %s, not %d", *most, unit, n)
	}
	return nil
}

func (ff *faultFinder) stringFault(s *jsonschema.Schema, text string, at *place) *fault {
	if s.Pattern != "" && !ff.matches(s.Pattern, text) {
		return at.fault("must match %s", s.Pattern)
	}
	return sizeFault(utf8.RuneCountInString(text), s.MinLength, s.MaxLength, "characters", at)
}

func (ff *faultFinder) matches(pattern, text string) bool {
	if ff.patterns[pattern] == nil {
		ff.patterns[pattern] = regexp.MustCompile(pattern) // the validator has compiled it
	}
	return ff.patterns[pattern].MatchString(text)
}

func (ff *faultFinder) listFault(s *jsonschema.Schema, items []any, at *place) *fault {
	seen := map[string]bool{}
	for i, item := range items {
		schema, here := s.Items, &place{parent: at, index: i}
		if i < len(s.PrefixItems) {
			schema = s.PrefixItems[i]
		}
		if f := ff.find(schema, item, here); f != nil {
			return f
		}
		if s.UniqueItems {
			text := spell(item)
			if seen[text] {
				return here.fault("must not repeat an earlier item")
			}
			seen[text] = true
		}
	}
	fits := func(item any) bool { return ff.find(s.Contains, item, at) == nil }
	if s.Contains != nil && s.MinContains == nil && !slices.ContainsFunc(items, fits) {
		return at.fault("must have an item of the kind that its schema requires")
	}
	return sizeFault(len(items), s.MinItems, s.MaxItems, "items", at)
}

func (ff *faultFinder) objectFault(s *jsonschema.Schema, o map[string]any, at *place) *fault {
	required := slices.Clone(s.Required)
	for _, name := range slices.Sorted(maps.Keys(o)) {
		schemas := []*jsonschema.Schema{s.Properties[name]}
		for pattern, schema := range s.PatternProperties {
			if ff.matches(pattern, name) {
				schemas = append(schemas, schema)
			}
		}
		if len(schemas) == 1 && schemas[0] == nil {
			if isFalse(s.AdditionalProperties) {
				return at.fault("%.100q is not a known field; %s", name, fieldsOf(s))
			}
			schemas[0] = s.AdditionalProperties
		}
		for _, schema := range schemas {
			if f := ff.find(schema, o[name], at.field(name)); f != nil {
				return f
			}
		}
		required = append(required, s.DependentRequired[name]...)
	}
	var missing []string
	for _, name := range required {
		if _, ok := o[name]; !ok {
			missing = append(missing, strconv.Quote(name))
		}
	}
	switch len(missing) {
	case 0:
		return sizeFault(len(o), s.MinProperties, s.MaxProperties, "fields", at)
	case 1:
		return at.fault("%s is required", missing[0])
	}
	return at.fault("%s are required", join(missing, " and "))
}

func fieldsOf(s *jsonschema.Schema) string {
	if len(s.Properties) == 0 {
		return "there are none"
	}
	return "use " + either(slices.Sorted(maps.Keys(s.Properties)))
}

// isFalse reports whether s is the schema that nothing fits.
func isFalse(s *jsonschema.Schema) bool {
	return s != nil && s.Not != nil && isTrue(s.Not)
}

func isTrue(s *jsonschema.Schema) bool {
	data, _ := json.Marshal(s)
	return string(data) == "true" || string(data) == "{}"
}

// combinedFault checks the keywords that apply further schemas to the same value.
func (ff *faultFinder) combinedFault(s *jsonschema.Schema, value any, at *place) *fault {
	parts := slices.Clone(s.AllOf)
	if target := resolve(ff.root, s); target != s {
		parts = append(parts, target)
	}
	if s.If != nil && ff.find(s.If, value, at) == nil {
		parts = append(parts, s.Then)
	} else if s.If != nil {
		parts = append(parts, s.Else)
	}
	for _, part := range parts {
		if f := ff.find(part, value, at); f != nil {
			return f
		}
	}
	if s.Not != nil && ff.find(s.Not, value, at) == nil {
		return at.fault("is not allowed")
	}
	if faults := ff.faultsOf(s.AnyOf, value, at); faults != nil && len(faults) == len(s.AnyOf) {
		return closest(faults)
	}
	faults := ff.faultsOf(s.OneOf, value, at)
	switch fitting := len(s.OneOf) - len(faults); {
	case fitting == 0 && faults != nil:
		return closest(faults)
	case fitting > 1:
		return at.fault("must fit exactly one of its alternatives, and fits %d", fitting)
	}
	return nil
}

// faultsOf returns the fault for each alternative that value does not fit.
func (ff *faultFinder) faultsOf(alternatives []*jsonschema.Schema, value any, at *place) (faults []*fault) {
	for _, s := range alternatives {
		f := ff.wrongTag(resolve(ff.root, s), value, at)
		if f == nil {
			f = ff.find(s, value, at)
		}
		if f != nil {
			faults = append(faults, f)
		}
	}
	return faults
}

// wrongTag finds a field such as "type" whose one allowed value says that an object is of
// another alternative. That ranks with a wrong type.
func (ff *faultFinder) wrongTag(s *jsonschema.Schema, value any, at *place) *fault {
	o, _ := value.(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		tag, present := o[name]
		if property := resolve(ff.root, s.Properties[name]); present && (property.Const != nil || len(property.Enum) == 1) {
			if f := wrongChoice(property, tag, at.field(name)); f != nil {
				f.badType = true
				return f
			}
		}
	}
	return nil
}

// closest returns the fault of the alternative that the value seems meant for, merged with
// the others at the same place.
func closest(faults []*fault) *fault {
	meant := slices.DeleteFunc(slices.Clone(faults), func(f *fault) bool { return f.badType })
	if len(meant) > 0 {
		faults = meant
	}
	best := *slices.MaxFunc(faults, func(a, b *fault) int { return a.depth - b.depth })
	var texts, choices []string
	for _, f := range faults {
		switch {
		case f.path != best.path:
		case f.choices != nil:
			choices = append(choices, f.choices...)
		case !slices.Contains(texts, f.text):
			texts = append(texts, f.text)
		}
	}
	if best.choices != nil {
		best.choices = slices.Compact(choices)
	} else {
		best.text = strings.Join(texts, ", or ")
	}
	// Only the nearest alternatives are ruled out by a wrong type; further out, it is a fault like any other.
	best.badType = false
	return &best
}
