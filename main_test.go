package toolmux_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func TestMain(m *testing.M) {
	mcptest.Main()
	goleak.VerifyTestMain(m)
}
