package budget

import (
	"bytes"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolmux/toolmux/internal/testing/check"
)

func TestOnlyAHeavyCallerMakesWayAndOnlyForOthers(t *testing.T) {
	for name, c := range map[string]struct {
		size    int
		callers []string // who has called, in order
		ago     time.Duration
		slowed  bool
	}{
		"alone":                    {2 * heavy, []string{"ann", "ann"}, 0, false},
		"after another":            {2 * heavy, []string{"bob", "ann", "ann"}, 0, true},
		"before another":           {2 * heavy, []string{"ann", "bob"}, 0, true},
		"long after another":       {2 * heavy, []string{"bob", "ann"}, recently, false},
		"light and beside another": {heavy, []string{"bob", "ann"}, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				set, message := NewSet(), bytes.Repeat([]byte("01234567"), c.size/8)
				for _, caller := range c.callers {
					set.Pacer.NoteCall(caller)
				}
				time.Sleep(c.ago)
				moves := func(move func() []byte) {
					t.Helper()
					began := time.Now()
					check.Equal(t, bytes.Equal(move(), message), true)
					check.Equal(t, time.Since(began) > 0, c.slowed)
				}
				hold := set.Requests.For("ann")
				for _, length := range []int64{-1, int64(c.size)} {
					hold.Release()
					moves(func() []byte { return check.Must(hold.ReadAll(t.Context(), bytes.NewReader(message), length))(t) })
				}
				moves(func() []byte {
					var out bytes.Buffer
					check.Same(t, hold.Pace().Write(&out, message), "<nil>")
					return out.Bytes()
				})
			})
		})
	}
}

func TestAMessageThatEndsEarlyIsAnError(t *testing.T) {
	var hold Hold
	for _, sent := range []int{1, stride, stride + 1} {
		_, err := hold.ReadAll(t.Context(), bytes.NewReader(make([]byte, sent)), 2*stride)
		check.Same(t, err, io.ErrUnexpectedEOF.Error())
	}
}
