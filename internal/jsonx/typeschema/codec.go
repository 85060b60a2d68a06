package typeschema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"strconv"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// The rules of encoding/json, except that the encoding of a nil slice or map fits
// its schema and that errors name the field.
var codec = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(),
	jsonv2.FormatNilSliceAsNull(false), jsonv2.FormatNilMapAsNull(false),
	jsonv1.ReportErrorsWithLegacySemantics(false), jsonv1.CallMethodsWithLegacySemantics(false),
	jsontext.EscapeForHTML(false), jsontext.EscapeForJS(false),
	// To this library, encoding/json's Number is a string like any other.
	jsonv2.WithMarshalers(jsonv2.MarshalFunc(func(n json.Number) ([]byte, error) { return json.Marshal(n) })))

// Encode writes v as [For] describes it.
func Encode(v any) (json.RawMessage, error) { return jsonv2.Marshal(v, codec) }

// Decode reads data into v, as [For] describes it. Unlike encoding/json it takes
// 5.0 for an integer, as JSON Schema does, and rounds no integer: one in an
// interface that a float64 can't hold becomes a [json.Number].
func Decode(data json.RawMessage, v any) error {
	if !hasLongNumber(data) && jsonv2.Unmarshal(data, v, codec) == nil {
		return nil
	}
	return decodeCarefully(data, v)
}

func decodeCarefully(data json.RawMessage, v any) error {
	reflect.ValueOf(v).Elem().SetZero()
	if err := jsonv2.Unmarshal(data, v, carefulCodec); err != nil {
		return explain(err)
	}
	return nil
}

// hasLongNumber reports whether data has 16 digits in a row. Integers with fewer fit a float64.
func hasLongNumber(data []byte) bool {
	for i := 15; i < len(data); i += 16 { // any such run covers one of these
		start, end := i, i
		for start >= 0 && isDigit(data[start]) {
			start--
		}
		for end < len(data) && end-start <= 16 && isDigit(data[end]) {
			end++
		}
		if end-start > 16 {
			return true
		}
	}
	return false
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// carefulCodec is slower, since it looks at each value.
var carefulCodec = jsonv2.JoinOptions(codec, jsonv2.WithUnmarshalers(jsonv2.UnmarshalFromFunc(func(dec *jsontext.Decoder, v any) error {
	target := reflect.ValueOf(v).Elem()
	untyped, isAny := v.(*any)
	_, isNumber := v.(*json.Number)
	_, custom := v.(json.Unmarshaler)
	if dec.PeekKind() != '0' || custom || !isAny && !isNumber && !target.CanInt() && !target.CanUint() {
		return errors.ErrUnsupported // the usual rules apply
	}
	number, err := dec.ReadValue()
	if err != nil {
		return err
	}
	if isNumber {
		return json.Unmarshal(number, v)
	}
	if isAny {
		f, err := strconv.ParseFloat(string(number), 64)
		*untyped = f
		if !bytes.ContainsAny(number, ".eE") && max(f, -f) >= 1<<53 {
			*untyped = json.Number(number)
		}
		return err
	}
	// 256 bits tell a 64-bit integer from any fraction that someone would write.
	f, _, err := big.ParseFloat(string(number[:min(len(number), 100)]), 10, 256, big.ToNearestEven)
	if err != nil || len(number) > 100 || !f.IsInt() || f.MantExp(nil) > 64 {
		return strconv.ErrRange
	}
	if json.Unmarshal([]byte(f.Text('f', 0)), v) != nil {
		return strconv.ErrRange
	}
	return nil
})))

// explain rewords an error whose text the JSON library varies on purpose.
func explain(err error) error {
	e, ok := errors.AsType[*jsonv2.SemanticError](err)
	switch {
	case !ok:
		return errors.New(strings.TrimPrefix(err.Error(), "jsontext: "))
	case errors.Is(e.Err, strconv.ErrRange):
		return &fault{path: pathOf(e.JSONPointer), text: "must be a whole number that its field can hold"}
	case e.Err == nil:
		return &fault{path: pathOf(e.JSONPointer), text: fmt.Sprintf("does not fit %v", e.GoType)}
	}
	return &fault{path: pathOf(e.JSONPointer), text: fmt.Sprintf("does not fit %v: %v", e.GoType, e.Err)}
}

// pathOf spells a pointer as a fault's path is spelt.
func pathOf(pointer jsontext.Pointer) string {
	var path strings.Builder
	for token := range pointer.Tokens() {
		if _, err := strconv.Atoi(token); err == nil {
			path.WriteString("[" + token + "]")
		} else {
			path.WriteString("." + token)
		}
	}
	return strings.TrimPrefix(path.String(), ".")
}

// shorten cuts the middle of a message that quotes a large value.
func shorten(message string) string {
	const keep = 300
	if len(message) <= 2*keep {
		return message
	}
	first, last := textfile.Ends(message, keep, keep)
	return first + " … " + last
}
