package configfile

import "reflect"

// Clone returns a copy of a config that shares no map, slice or section with it. A pointer
// in a field tagged json:"-", such as an HTTP client, is a live object and is shared.
func Clone[T any](config T) T {
	unshare(reflect.ValueOf(&config).Elem())
	return config
}

// unshare replaces whatever v refers to by a copy.
func unshare(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			v.Set(copyOf(v.Elem()).Addr())
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && (value.Kind() != reflect.Pointer || field.Tag.Get("json") != "-") {
				unshare(value)
			}
		}
	case reflect.Slice:
		if !v.IsNil() {
			v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		}
		for i := 0; i < v.Len() && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			unshare(v.Index(i))
		}
	case reflect.Map:
		if !v.IsNil() {
			fresh := reflect.MakeMapWithSize(v.Type(), v.Len())
			for key, value := range v.Seq2() {
				fresh.SetMapIndex(key, copyOf(value))
			}
			v.Set(fresh)
		}
	}
}

func copyOf(v reflect.Value) reflect.Value {
	fresh := reflect.New(v.Type()).Elem()
	fresh.Set(v)
	unshare(fresh)
	return fresh
}
