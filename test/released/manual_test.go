//go:build !race

package released

import (
	"os/exec"
	"testing"
)

// testdata/manual has the Go snippets of the first release's manual, and each name that its text shows.
func TestFirstManualStillBuilds(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-o", t.TempDir(), "-vet=off", "./testdata/manual").CombinedOutput()
	if err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
