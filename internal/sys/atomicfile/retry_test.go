package atomicfile

import (
	"os"
	"testing"
	"testing/synctest"
)

func TestRetry(t *testing.T) {
	for _, c := range []struct {
		system   string
		fault    error
		failures int
		succeeds bool
	}{
		{"windows", sharingViolation, 10, true},
		{"windows", accessDenied, 10, true},
		{"windows", accessDenied, 1000, false},
		{"windows", os.ErrNotExist, 1, false},
		{"linux", accessDenied, 1, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			err := retry(c.system, func() error {
				tries++
				if tries > c.failures {
					return nil
				}
				return &os.LinkError{Op: "rename", Err: c.fault}
			})
			if (err == nil) != c.succeeds {
				t.Errorf("%+v: %v after %d tries", c, err, tries)
			}
		})
	}
}
