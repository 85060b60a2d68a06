//go:build linux

package main

import (
	"os/exec"
	"testing"
)

// The program starts itself again as the greedy caller, so the test runs it whole.
func TestSomeLoads(t *testing.T) {
	if out, err := exec.Command("go", "run", ".", "-nice", "0", "-loads", "requests,unread-http,calls").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
