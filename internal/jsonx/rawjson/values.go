package rawjson

import (
	"encoding/json"
	"strconv"
)

// Objects returns the elements of an array, with nil for any that is no object. It returns nil for any other value.
func Objects(array json.RawMessage) (objects []Object) {
	if array == nil {
		return nil
	}
	elements, _ := ParseArray(array)
	for _, element := range elements {
		o, _ := ParseObject(element)
		objects = append(objects, o)
	}
	return objects
}

// Children returns the members of an object, or the elements of an array with their
// positions as their names. It returns nil for any other value.
func Children(value json.RawMessage) (children Object) {
	if IsObject(value) {
		children, _ = ParseObject(value)
		return children
	}
	elements, _ := ParseArray(value)
	for i, element := range elements {
		children = append(children, Member{Name: strconv.Itoa(i), Value: element})
	}
	return children
}

// EditStrings returns a JSON value with each string in it, at any depth, replaced by what
// edit makes of it. Names are left alone.
func EditStrings(value json.RawMessage, edit func(string) (string, error)) (_ json.RawMessage, err error) {
	if len(value) > 0 && value[0] == '"' {
		text, err := edit(Unquote(value))
		return Quote(text), err
	}
	if items, notList := ParseArray(value); notList == nil {
		for i := 0; i < len(items) && err == nil; i++ {
			items[i], err = EditStrings(items[i], edit)
		}
		return Array(items...), err
	}
	if o, notObject := ParseObject(value); notObject == nil {
		for i := 0; i < len(o) && err == nil; i++ {
			o[i].Value, err = EditStrings(o[i].Value, edit)
		}
		return o.JSON(), err
	}
	return value, nil
}
