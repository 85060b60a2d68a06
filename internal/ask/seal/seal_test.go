package seal_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolmux/toolmux/internal/ask/seal"
)

func TestTokenOpensOnceForItsPurpose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box := seal.New("", nil)
		refused := func(box *seal.Box, token, purpose, why string) {
			t.Helper()
			if _, err := box.Open(t.Context(), token, []byte(purpose)); !errors.Is(err, seal.ErrInvalid) || !strings.Contains(err.Error(), why) {
				t.Errorf("got %v, want a refusal that says %q", err, why)
			}
		}
		token, late := box.Seal([]byte("state"), []byte("mine")), box.Seal(nil, []byte("mine"))
		refused(box, token, "theirs", "another call")
		refused(seal.New("", nil), token, "mine", "another call")
		refused(box, token[:len(token)-4], "mine", "changed")
		refused(box, "AQ", "mine", "changed")
		refused(box, "not a token", "mine", "does not come from")
		if state, err := box.Open(t.Context(), token, []byte("mine")); err != nil || string(state) != "state" {
			t.Fatalf("got %q, %v", state, err)
		}
		time.Sleep(seal.Lifetime - time.Second)
		refused(box, token, "mine", "used already")
		refused(box, token[:8]+"\n"+token[8:], "mine", "used already") // base64 passes over line breaks
		time.Sleep(2 * time.Second)
		refused(box, late, "mine", "expired")
	})
}

func TestFailingLedgerOpensNothing(t *testing.T) {
	down := errors.New("down")
	box := seal.New("shared", func(context.Context, string, time.Time) (bool, error) { return true, down })
	if state, err := box.Open(t.Context(), seal.New("shared", nil).Seal([]byte("state"), nil), nil); state != nil || !errors.Is(err, down) {
		t.Errorf("got %q, %v", state, err)
	}
}
