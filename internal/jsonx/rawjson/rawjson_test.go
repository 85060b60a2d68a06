package rawjson_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/testing/check"
)

func TestEditsKeepTheRest(t *testing.T) {
	const text = ` { "z" : 9007199254740993, "\u0061": [1.0, {"k" :1e2}], "m":"<\u00e9>" } `
	o, err := rawjson.ParseObject([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	edited := o.With("a", json.RawMessage("null")).With("new", rawjson.Quote("x\n")).Without("m", "absent")
	if got, want := string(edited.JSON()), `{"z":9007199254740993,"a":null,"new":"x\n"}`; got != want {
		t.Errorf("edited: got %s, want %s", got, want)
	}
	if got, want := string(o.JSON()), `{"z":9007199254740993,"a":[1.0, {"k" :1e2}],"m":"<\u00e9>"}`; got != want {
		t.Errorf("the original: got %s, want %s", got, want)
	}
	if got := o.Text("m"); got != "<é>" {
		t.Errorf("Text: got %q", got)
	}
}

func TestMappingText(t *testing.T) {
	const text = `{"a": ["a", 1.50, {"\u0061": "<\u0061>"}], "a": "a", "n": 9007199254740993}`
	o := check.Must(rawjson.ParseObject([]byte(text)))(t)
	check.Equal(t, string(rawjson.MapStrings([]byte(text), strings.ToUpper)), `{"a":["A",1.50,{"a":"<A>"}],"a":"A","n":9007199254740993}`)
	check.Equal(t, string(o.MapText(strings.ToUpper).JSON()), `{"A":["A",1.50,{"A":"<A>"}],"A":"A","N":9007199254740993}`)
	check.Equal(t, string(rawjson.MapStrings([]byte(`"a"`), strings.ToUpper)), `"A"`)
	check.Equal(t, string(rawjson.MapStrings([]byte(`["a"`), strings.ToUpper)), `["a"`)
}

func TestMessageIsSplitInOnePass(t *testing.T) {
	m, err := rawjson.ParseMessage([]byte(`{"id":1,"params":{"name":"n","_meta":{"k":[[1]]}},"result":{"r":2}}`))
	if err != nil || m.Params.Text("name") != "n" || string(m.Meta.Get("k")) != "[[1]]" || string(m.Result.Get("r")) != "2" || m.Depth != 5 {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestDeepNestingIsRefused(t *testing.T) {
	if _, err := rawjson.ParseObject([]byte(`{"a":` + strings.Repeat("[", 8<<20))); err == nil || !strings.Contains(err.Error(), "depth") {
		t.Errorf("got %.100v, want an error about depth", err)
	}
}

// Long strings are read in blocks, so each byte is tried at each place in one.
func TestEveryByteAtEveryPlaceOfAString(t *testing.T) {
	for _, fill := range []string{"a", "\xa2", "\xdc", " "} {
		for place := range 100 {
			for c := range 256 {
				text := []byte(`"` + strings.Repeat(fill, place) + "?" + strings.Repeat("n", 70) + `"`)
				text[1+place] = byte(c)
				if rawjson.Valid(text) != json.Valid(text) {
					t.Fatalf("%q: encoding/json says %v", text, json.Valid(text))
				}
			}
		}
	}
}

func TestOrdinaryMembers(t *testing.T) {
	deep := strings.Repeat("[", 101) + strings.Repeat("]", 101)
	o, _ := rawjson.ParseObject([]byte(`{"plain":["\u00e9\\ud800"],"half":["\uDC00"],"deep":` + deep + `,"after":1}`))
	for i, want := range []bool{true, false, false, true} {
		if o[i].IsOrdinary() != want {
			t.Errorf("%s: want %v", o[i].Name, want)
		}
	}
	if o.With("plain", json.RawMessage(deep))[0].IsOrdinary() {
		t.Error("a new value passes for the one that was parsed")
	}
}

// The parser must accept just what encoding/json does, and split it the same way.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{}`, `[]`, `[1,"a",{"b":[]}]`, `{"a":1,"a":2}`, `{"":{"":null}}`, `{"\u0061\n":"\ud800"}`, "{\"a\":\"\xff\"}", `{"a":1}x`, `{"a"}`, `{"a":1,}`, `[1,]`,
		`{"params":{"_meta":{"a":1},"_meta":2},"params":[],"result":{"x":{}}}`, "", " ", "null", `{"a":1} {}`, "{\"a\"\n:\t1\r}",
		`[-0,0.5e+10,1E-2]`, `[01]`, `[-]`, `[1.]`, `[1e]`, `["\u12"]`, `["\x"]`, "[1]\x00", `[truefalse]`, `["` + strings.Repeat("long ", 30) + `\n\""]`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if rawjson.Valid(data) != json.Valid(data) {
			t.Fatalf("Valid differs from encoding/json's, which says %v", json.Valid(data))
		}
		var wantArray []json.RawMessage
		array, err := rawjson.ParseArray(data)
		if ok := json.Unmarshal(data, &wantArray) == nil && wantArray != nil; ok != (err == nil) || ok && !bytes.Equal(rawjson.Array(array...), rawjson.Array(wantArray...)) {
			t.Fatalf("array: got %s, %v; want %s", array, err, wantArray)
		}
		var want map[string]json.RawMessage
		ok := json.Unmarshal(data, &want) == nil && want != nil
		o, err := rawjson.ParseObject(data)
		m, messageErr := rawjson.ParseMessage(data)
		inSteps, _ := rawjson.ParseMessageInSteps(data, 1+len(data)%40, func() {})
		if !reflect.DeepEqual(inSteps, m) {
			t.Fatalf("in steps: got %v, want %v", inSteps, m)
		}
		if ok != (err == nil) || ok != (messageErr == nil) {
			t.Fatalf("got %v and %v; encoding/json accepts it: %v", err, messageErr, ok)
		}
		if !ok || !utf8.Valid(data) {
			return
		}
		for name, value := range want {
			if !bytes.Equal(o.Get(name), value) || !bytes.Equal(m.Members.Get(name), value) {
				t.Fatalf("%q: got %s and %s, want %s", name, o.Get(name), m.Members.Get(name), value)
			}
		}
		if got, want := m.Meta.JSON(), o.Object("params").Object("_meta").JSON(); !bytes.Equal(got, want) {
			t.Fatalf("_meta: got %s, want %s", got, want)
		}
		if !json.Valid(o.JSON()) || o.HasDuplicates() != (len(o) > len(want)) {
			t.Fatalf("written again as %s, with duplicates: %v", o.JSON(), o.HasDuplicates())
		}
	})
}

// Long strings are read in blocks, so each kind of byte and escape is tried at each place in one.
func TestLongStringsAgreeWithEncodingJSON(t *testing.T) {
	pieces := []string{`"`, `\`, `\\`, `\"`, `\n`, `\u00e9`, `\u00e`, `\x`, "\n", "\x00", "\x1f", " ", "!", "#", "]", "\x7f", "é", "\xff"}
	for before := range 200 {
		for _, first := range pieces {
			for _, second := range pieces {
				for _, after := range []int{0, 100} {
					data := []byte(`"` + strings.Repeat("a", before) + first + second + strings.Repeat("b", after) + `"`)
					if rawjson.Valid(data) != json.Valid(data) || rawjson.Valid(data[:len(data)-1]) != json.Valid(data[:len(data)-1]) {
						t.Fatalf("%q: Valid differs from encoding/json's", data)
					}
				}
			}
		}
	}
}
