// Package faults kills, stalls and reconfigures what a toolkit depends on, under load.
package faults

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func TestMain(m *testing.M) {
	mcptest.Main()
	goleak.VerifyTestMain(m)
}
