// Package page looks at the status page in Chromium, while real servers and a real client use the gateway.
// Set PAGE_SCREENSHOTS to a folder to get pictures of it.
package page

import (
	"os"
	"os/exec"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/interop/internal/support"
)

// The checks are in the script.
func TestStatusPageInChromium(t *testing.T) {
	support.Offline(t, func(t *testing.T, command string) {
		browser := check.Must(exec.LookPath("chromium"))(t)
		cmd := exec.Command(support.Node(t), "testdata/visit.js",
			browser, command, support.Script(t, "mcp-server-filesystem"), support.Script(t, "mcp-server-memory"))
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v:\n%s", err, output)
		}
	}, "PAGE_SCREENSHOTS="+os.Getenv("PAGE_SCREENSHOTS"))
}
