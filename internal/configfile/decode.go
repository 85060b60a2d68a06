package configfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// Decode reads value, which is found at the key path at, into what dst points to.
// It follows json tags, refuses unknown and repeated keys, and reads a
// time.Duration as milliseconds. For a pointer to a struct, true is the zero struct
// and false is nil. Maps are added to, and null changes nothing.
//
// Strings have their variables expanded. A field's config tag can say "literal" for no
// expansion, "path" for a path from the project, or "file" for one only after "file:".
// A json.RawMessage gets its text as it stands. No error holds a value.
func (f *File) Decode(at string, value json.RawMessage, dst any, tag string) error {
	return f.decode(at, value, reflect.ValueOf(dst).Elem(), tag)
}

func (f *File) decode(at string, value json.RawMessage, dst reflect.Value, tag string) error {
	if rawjson.IsNull(value) {
		return nil
	}
	var err error
	switch target := dst.Addr().Interface().(type) {
	case *time.Duration:
		*target, err = Duration(value, time.Millisecond)
	case *json.RawMessage:
		*target = bytes.Clone(value)
	default:
		switch dst.Kind() {
		case reflect.Pointer:
			return f.decodePointer(at, value, dst, tag)
		case reflect.Struct, reflect.Map:
			return f.decodeObject(at, value, dst, tag)
		case reflect.Slice:
			return f.decodeList(at, value, dst, tag)
		}
		err = f.decodeScalar(value, dst, tag)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", at, err)
	}
	return nil
}

func (f *File) decodePointer(at string, value json.RawMessage, dst reflect.Value, tag string) error {
	fresh := reflect.New(dst.Type().Elem())
	switch section := fresh.Elem().Kind() == reflect.Struct; {
	case section && string(value) == "false":
		fresh = reflect.Zero(dst.Type())
	case section && string(value) == "true":
	default:
		if err := f.decode(at, value, fresh.Elem(), tag); err != nil {
			return err
		}
	}
	dst.Set(fresh)
	return nil
}

func (f *File) decodeScalar(value json.RawMessage, dst reflect.Value, tag string) (err error) {
	if dst.CanInt() { // also 10.0, 1e3 and "10"
		if n, err := number(value); err == nil {
			value = strconv.AppendFloat(nil, n, 'f', -1, 64)
		}
	}
	if json.Unmarshal(value, dst.Addr().Interface()) != nil {
		return errors.New("must be " + cmp.Or(map[reflect.Kind]string{
			reflect.String: "a string", reflect.Bool: "true or false", reflect.Float64: "a number",
		}[dst.Kind()], "a whole number"))
	}
	if dst.Kind() != reflect.String || tag == "literal" || f.literal {
		return nil
	}
	text := dst.String()
	if tag == "" {
		text, err = f.Expand(text)
	} else {
		text, err = f.ExpandPath(text)
		if tag == "path" || strings.HasPrefix(text, "file:") {
			text = f.Resolve(text)
		}
	}
	dst.SetString(text)
	return err
}

func (f *File) decodeList(at string, value json.RawMessage, dst reflect.Value, tag string) error {
	items, err := rawjson.ParseArray(value)
	if err != nil {
		return fmt.Errorf("%s: must be a list", at)
	}
	list := reflect.MakeSlice(dst.Type(), len(items), len(items))
	for i, item := range items {
		if rawjson.IsNull(item) {
			return fmt.Errorf("%s[%d]: must not be null", at, i)
		}
		if err := f.decode(fmt.Sprintf("%s[%d]", at, i), item, list.Index(i), tag); err != nil {
			return err
		}
	}
	dst.Set(list)
	return nil
}

// decodeObject goes on after an error, so that Matched counts every key.
func (f *File) decodeObject(at string, value json.RawMessage, dst reflect.Value, tag string) (first error) {
	o, err := rawjson.ParseObject(value)
	if err != nil {
		return fmt.Errorf("%s: must be an object", at)
	}
	if dst.Kind() == reflect.Map && dst.IsNil() {
		dst.Set(reflect.MakeMap(dst.Type()))
	}
	seen := make(map[string]bool, len(o))
	for _, m := range o {
		switch {
		case seen[m.Name]:
			err = fmt.Errorf("%s: the key %q is given twice", at, m.Name)
		case dst.Kind() == reflect.Map:
			item := reflect.New(dst.Type().Elem()).Elem()
			err = f.decode(at+"."+m.Name, m.Value, item, tag)
			dst.SetMapIndex(reflect.ValueOf(strings.Clone(m.Name)).Convert(dst.Type().Key()), item)
		default:
			err = f.decodeField(at, m, dst)
		}
		first, seen[m.Name] = cmp.Or(first, err), true
	}
	return first
}

// DecodeField reads one member into the struct that dst points to.
func (f *File) DecodeField(at string, m rawjson.Member, dst any) error {
	return f.decodeField(at, m, reflect.ValueOf(dst).Elem())
}

func (f *File) decodeField(at string, m rawjson.Member, dst reflect.Value) error {
	for _, field := range reflect.VisibleFields(dst.Type()) {
		if key := keyOf(field); key != "" && key == m.Name {
			f.Matched++
			return f.decode(strings.TrimPrefix(at+"."+key, "."), m.Value, dst.FieldByIndex(field.Index), field.Tag.Get("config"))
		}
	}
	known := Keys(dst.Type())
	if near := Near(m.Name, known); near != "" {
		f.Matched++
		return fmt.Errorf("%s: %w", at, Mistyped(m.Name, near))
	}
	return fmt.Errorf("%s: unknown key %q; the keys are %s", at, m.Name, strings.Join(known, ", "))
}

// Mistyped returns the error for a key that is [Near] another.
func Mistyped(key, near string) error {
	return fmt.Errorf("unknown key %q; did you mean %q?", key, near)
}

// Keys returns the keys that a struct type has in a file.
func Keys(t reflect.Type) (keys []string) {
	for _, field := range reflect.VisibleFields(t) {
		if key := keyOf(field); key != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

func keyOf(field reflect.StructField) string {
	key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	if key == "-" || !field.IsExported() {
		return ""
	}
	return key
}

// number reads a number, which some files write as a string.
func number(value json.RawMessage) (float64, error) {
	return strconv.ParseFloat(cmp.Or(rawjson.Unquote(value), string(value)), 64)
}

// Duration reads a number of units.
func Duration(value json.RawMessage, unit time.Duration) (time.Duration, error) {
	n, err := number(value)
	n *= float64(unit)
	if err == nil && n >= 0 && n < math.MaxInt64 {
		return time.Duration(math.Round(n)), nil
	}
	if unit == time.Second {
		return 0, errors.New("must be a number of seconds, not below 0")
	}
	return 0, errors.New("must be a number of milliseconds, not below 0")
}

// Unmarshal reads one section of a config, as [File.Decode] does but with no variables or paths.
func Unmarshal(section string, data []byte, dst any) error {
	return (&File{literal: true}).Decode(section, data, dst, "")
}
