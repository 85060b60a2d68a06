// Package extensions has the official TypeScript clients use a real MCP App and a real task tool, directly
// and through the gateway. The checks are in the scripts.
package extensions

import (
	"os"
	"os/exec"
	"testing"

	"github.com/toolmux/toolmux/interop/internal/support"
)

func TestTheSystemMonitorApp(t *testing.T) { run(t, "testdata/apps.js") }

func TestTheResearchTask(t *testing.T) { run(t, "testdata/tasks.js") }

func run(t *testing.T, script string) {
	support.Offline(t, func(t *testing.T, command string) {
		cmd := exec.Command(support.Node(t), "--test", "--test-timeout=300000", "--test-reporter=spec", script)
		cmd.Env = append(os.Environ(), "TOOLMUX="+command)
		output, err := cmd.CombinedOutput()
		t.Logf("%s", output)
		if err != nil {
			t.Fatal(err)
		}
	})
}
