package window

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/check"
)

// Whatever the turns are like, each request fits, starts with the user, keeps calls with their results,
// and is the same for a window that has read the stored plans.
func TestEveryRequestFitsAndIsWellFormed(t *testing.T) {
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		text := func(most int) string { return strings.Repeat("a\"é", random.IntN(most)/4) }
		options := Options{Tokens: 3000 + random.IntN(5000), Pinned: seed%2 == 0}
		options.Summarize = func(_, message string) (string, error) {
			if Tokens(len(message)) > options.Tokens {
				t.Errorf("seed %d: a request for a summary has %d bytes", seed, len(message))
			}
			return text(10_000), nil
		}
		var w, reloaded Window
		add := func(m Message) { w.Add(m, nil) }
		add(Message{Role: User, Text: "Go."})
		for turn := range 60 {
			var plan json.RawMessage
			if turn > 20 || seed%3 > 0 { // some conversations are far too long by their first plan
				plan = check.Must(w.Fit(options))(t)
				if w.Tokens() > options.Tokens {
					t.Fatalf("seed %d, turn %d: %d tokens in a room of %d", seed, turn, w.Tokens(), options.Tokens)
				}
			}
			for _, m := range w.messages[reloaded.Len() : w.Len()-1] {
				reloaded.Add(m, nil)
			}
			reloaded.Add(w.messages[w.Len()-1], plan)
			shown := slices.Collect(w.Shown())
			if !reflect.DeepEqual(shown, slices.Collect(reloaded.Shown())) || shown[0].Role != User {
				t.Fatalf("seed %d, turn %d: the stored plan shows other messages, or the first is not the user's", seed, turn)
			}
			open := 0
			for _, m := range shown {
				if (m.Role == Tool) != (open > 0) {
					t.Fatalf("seed %d, turn %d: a call is parted from its result", seed, turn)
				}
				open = max(open-1, len(m.Calls))
			}

			calls := make([]Call, random.IntN(4))
			add(Message{Role: Assistant, Text: text(1500), Calls: calls})
			for range calls {
				add(Message{Role: Tool, Text: text([]int{100, 3000, 40_000}[random.IntN(3)]), Images: make([][]byte, random.IntN(9)/8)})
			}
			if len(calls) == 0 {
				add(Message{Role: User, Text: text(3000)})
			}
		}
	}
}

func TestAPlanAtAnotherPlaceCountsForNothing(t *testing.T) {
	for _, plan := range []string{`{"v":1,"end":9,"start":1}`, `{"v":1,"end":3,"start":2}`, `{"v":1,"end":3,"start":-1}`, `{"v":2,"end":3,"start":1}`, `[]`} {
		var w Window
		w.Add(Message{Role: User}, nil)
		w.Add(Message{Role: Assistant}, nil)
		if w.Add(Message{Role: Tool}, []byte(plan)) {
			t.Errorf("%s holds", plan)
		}
	}
}
