// Package clientsuite runs the official MCP suite in client mode, with toolmux as the client.
package clientsuite

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/toolmux/toolmux/interop/internal/support"
)

func TestClientConformance(t *testing.T) {
	// The suite's mock servers listen on every interface, so it gets a network of its own.
	isolated := func(args ...string) *exec.Cmd {
		return exec.Command("unshare", append([]string{"-rn", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}, args...)...)
	}
	if output, err := isolated("true").CombinedOutput(); err != nil {
		t.Skipf("this needs unshare, ip and user namespaces: %v: %s", err, output)
	}
	client, suite := support.Build(t, "./clientsuite/client"), support.Script(t, "conformance")
	for era, total := range map[string]int{"2025-11-25": 18, "2026-07-28": 32} {
		t.Run(era, func(t *testing.T) {
			t.Parallel()
			var scored struct{ Client []string }
			data, err := os.ReadFile(filepath.Join(suite, "..", "..", "requirements", era+".yaml"))
			if err == nil {
				err = yaml.Unmarshal(data, &scored)
			}
			if err != nil || len(scored.Client) != total {
				t.Fatalf("the suite scores %d scenarios, want %d: %v", len(scored.Client), total, err)
			}
			// One at a time: run all at once, the mocks can be too slow to answer the version probe in time.
			passed := 0
			for _, scenario := range scored.Client {
				output, err := isolated(support.Node(t), suite, "client", "--command", client, "--scenario", scenario, "--spec-version", era).CombinedOutput()
				if err != nil || !allPassed.Match(output) {
					t.Errorf("%s: %v:\n%s", scenario, err, output)
				} else {
					passed++
				}
			}
			t.Logf("%d of %d scenarios pass", passed, total)
		})
	}
}

var allPassed = regexp.MustCompile(`Passed: [1-9]\d*/\d+, 0 failed`)
