package typeschema

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// tagKeywords holds the struct tags that narrow an argument. Each is named after its keyword.
var tagKeywords = []string{"enum", "minimum", "maximum", "pattern"}

// description returns a field's jsonschema tag. Other libraries read keywords from that
// tag, and here they would silently be text, so a tag that is written for them is an error.
func description(tag reflect.StructTag) (string, error) {
	text := tag.Get("jsonschema")
	foreign := []string{"description", "title", "format", "example", "default", "minLength", "maxLength", "minItems", "maxItems"}
	values, found := map[string][]string{}, false
	for part := range strings.SplitSeq(text, ",") {
		key, value, isPair := strings.Cut(part, "=")
		if part == "required" || isPair && (slices.Contains(tagKeywords, key) || slices.Contains(foreign, key)) {
			values[key], found = append(values[key], value), true
		}
	}
	if !found {
		return text, nil
	}
	values["jsonschema"] = values["description"]
	var right []string
	for _, key := range slices.Concat([]string{"jsonschema", "default"}, tagKeywords) {
		if values[key] != nil {
			right = append(right, fmt.Sprintf("%s:%q", key, strings.Join(values[key], ",")))
		}
	}
	advice := "a field is required unless it is a pointer or is tagged omitempty, and RawTool takes any other keyword"
	if right != nil {
		advice = "write " + strings.Join(right, " ")
	}
	return "", fmt.Errorf("the tag jsonschema:%q is only a description; %s", text, advice)
}

// constrain adds the keywords of a field's tags to its schema or, for a list, to that of its items.
func constrain(s *jsonschema.Schema, tag reflect.StructTag) (constrained bool, err error) {
	for s.Items != nil {
		s = s.Items
	}
	for _, keyword := range tagKeywords {
		if text, ok := tag.Lookup(keyword); ok {
			constrained = true
			if err := addKeyword(s, keyword, text); err != nil {
				return false, fmt.Errorf("the tag %s:%q: %w", keyword, text, err)
			}
		}
	}
	if s.Minimum != nil && s.Maximum != nil && *s.Minimum > *s.Maximum {
		return false, errors.New("its minimum is above its maximum")
	}
	return constrained, nil
}

func addKeyword(s *jsonschema.Schema, keyword, text string) error {
	isNumber := hasType(s, "integer") || hasType(s, "number")
	switch {
	case keyword == "pattern" && hasType(s, "string"):
		s.Pattern = text
		_, err := regexp.Compile(text)
		return err
	case keyword == "enum" && (isNumber || hasType(s, "string")):
		for item := range strings.SplitSeq(text, ",") {
			value := literal(s, strings.TrimSpace(item))
			if isNumber {
				if _, err := number(value); err != nil {
					return err
				}
			}
			s.Enum = append(s.Enum, value)
		}
		if hasType(s, "null") {
			s.Enum = append(s.Enum, nil)
		}
		return nil
	case keyword == "minimum" && isNumber:
		n, err := number([]byte(text))
		s.Minimum = &n
		return err
	case keyword == "maximum" && isNumber:
		n, err := number([]byte(text))
		s.Maximum = &n
		return err
	}
	return errors.New("it does not apply to a field of this type")
}

func number(text []byte) (float64, error) {
	n, err := strconv.ParseFloat(string(text), 64)
	if err != nil || !json.Valid(text) {
		return 0, fmt.Errorf("%q is not a number", text)
	}
	return n, nil
}

// literal returns the JSON that the text of a tag stands for: a string as it is, a list
// as JSON or with commas between its items, and anything else as JSON.
func literal(s *jsonschema.Schema, text string) json.RawMessage {
	switch {
	case hasType(s, "string"):
		return rawjson.Quote(text)
	case s.Items != nil && !strings.HasPrefix(text, "["):
		var items []json.RawMessage
		for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
			items = append(items, literal(s.Items, strings.TrimSpace(item)))
		}
		return rawjson.Array(items...)
	}
	return json.RawMessage(text)
}

// setDefault gives the schema of a field the default of its tag, which the field must accept.
func setDefault(s *jsonschema.Schema, f *field, text string) error {
	value := literal(s, text)
	var decoded any
	if json.Unmarshal(value, &decoded) != nil {
		return fmt.Errorf("the tag default:%q is not a value of the type %s", text, f.Type)
	}
	var err error
	if !f.quoted {
		err = Decode(value, reflect.New(f.Type).Interface())
	}
	data, _ := json.Marshal(s)
	// A schema that refers to a recursive type does not compile alone. Its default is checked at each call.
	if checker, unusable := NewChecker(data); err == nil && unusable == nil && !strings.Contains(string(data), `"$ref"`) {
		err = checker.Check(value)
	}
	if err != nil {
		return fmt.Errorf("the tag default:%q: %w", text, err)
	}
	s.Default = value
	return nil
}

func hasType(s *jsonschema.Schema, name string) bool {
	return s.Type == name || slices.Contains(s.Types, name)
}

// resolve follows a reference. Derived and normalized schemas refer only to the root's $defs.
func resolve(root, s *jsonschema.Schema) *jsonschema.Schema {
	if target := root.Defs[strings.TrimPrefix(s.Ref, "#/$defs/")]; s.Ref != "" && target != nil {
		return target
	}
	return s
}
