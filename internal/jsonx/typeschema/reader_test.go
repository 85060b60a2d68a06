package typeschema

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
)

type sample struct {
	Name  string          `json:"name"`
	I     int8            `json:"i,omitempty"`
	U     *uint           `json:"u"`
	F     float32         `json:"f,omitempty"`
	Q     int             `json:"q,string,omitempty"`
	B     []byte          `json:"b,omitempty"`
	Pair  [2]byte         `json:"pair,omitzero"`
	N     json.Number     `json:"n,omitempty"`
	T     time.Time       `json:"t,omitzero"`
	Addr  netip.Addr      `json:"addr,omitzero"`
	Any   any             `json:"any,omitempty"`
	Raw   json.RawMessage `json:"raw,omitempty"`
	M     map[string]bool `json:"m,omitempty"`
	Inner *struct {
		I int `json:"i,omitempty"`
	} `json:"inner"`
}

// What the short way accepts, the validator must accept, and the careful way must read the same.
func TestPlainReadingAgreesWithTheValidator(t *testing.T) {
	r, err := NewReader(reflect.TypeFor[sample]())
	if err != nil {
		t.Fatal(err)
	}
	keys := strings.Fields(`name Name i u f q b pair n t addr any raw m inner other`)
	values := strings.Fields(`"a" "" "5" "AAE=" "::1" "2027-01-02T03:04:05Z" 0 -1 5 5.0 1.5 300 1e40 9007199254740993 true null [] [1,2] [1,2,3] {} {"i":1} {"I":1} {"i":true} {"i":1,"i":2} "\ud800"`)
	rng, accepted := rand.New(rand.NewPCG(5, 6)), 0
	for range 20_000 {
		members := []string{`"name":"n"`}[:min(1, rng.IntN(8))]
		for range 1 + rng.IntN(2) {
			members = append(members, fmt.Sprintf("%q:%s", keys[rng.IntN(len(keys))], values[rng.IntN(len(values))]))
		}
		args := json.RawMessage("{" + strings.Join(members, ",") + "}")
		var quick, careful sample
		if !r.readPlain(args, &quick) {
			continue
		}
		accepted++
		if err := r.checker.Check(args); err != nil {
			t.Fatalf("%s: accepted, but the validator says: %v", args, err)
		}
		if err := decodeCarefully(args, &careful); err != nil || !reflect.DeepEqual(quick, careful) {
			t.Fatalf("%s: read as %+v, and carefully as %+v, %v", args, quick, careful, err)
		}
	}
	if accepted < 1000 {
		t.Errorf("the short way took only %d", accepted)
	}
}

func TestLongNumbersAreFoundAtAnyOffset(t *testing.T) {
	for offset := range 40 {
		for digits, want := range map[int]bool{15: false, 16: true, 40: true} {
			if got := hasLongNumber([]byte(strings.Repeat(" ", offset) + strings.Repeat("9", digits))); got != want {
				t.Errorf("%d digits at %d: got %v", digits, offset, got)
			}
		}
	}
}
