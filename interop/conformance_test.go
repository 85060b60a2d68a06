package interop

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/toolmux/toolmux/interop/internal/support"
)

// TestConformance runs the official suite at a gateway in front of the Go SDK's
// fixture server. Every scored scenario must pass, but for those in [fixtureLimits].
func TestConformance(t *testing.T) {
	for suiteEra, total := range map[string]int{oldEra: 30, newEra: 37} {
		for _, fixtureEra := range []string{oldEra, newEra} {
			for _, transport := range []string{"HTTP", "stdio"} {
				t.Run(fmt.Sprintf("%s to %s on %s", suiteEra, fixtureEra, transport), func(t *testing.T) {
					fixture := startFixture(t, fixtureEra, transport)
					server := recode[object](fixture)
					server["prefix"], server["protocolVersion"] = "", fixtureEra
					gateway := support.Gateway(t, support.Config(t, object{"mcpServers": object{"fixture": server}}))

					faults, passed := runSuite(t, gateway+"/mcp", suiteEra), 0
					if len(faults) != total {
						t.Fatalf("the suite scores %d scenarios, want %d", len(faults), total)
					}
					for scenario, fault := range faults {
						limit, limited := fixtureLimits[fixtureEra][scenario]
						limited = limited && suiteEra != fixtureEra
						switch {
						case fault == "" && limited && !limit.sometimes:
							t.Errorf("%s passes now: take it out of fixtureLimits", scenario)
						case fault == "":
							passed++
						case limited:
							t.Run(scenario, func(t *testing.T) { limit.show(t, fixture, fixtureEra, fault) })
						default:
							t.Errorf("%s: %s", scenario, fault)
						}
					}
					t.Logf("%d of %d scenarios pass", passed, total)
				})
			}
		}
	}
}

func startFixture(t *testing.T, era, transport string) target {
	program := support.Build(t, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server")
	if transport == "stdio" {
		return target{Command: program}
	}
	addr := support.FreeAddr(t)
	return target{URL: support.StartAt(t, exec.Command(program, "-http", addr, fmt.Sprint("-stateless=", era == newEra)), addr)}
}

// runSuite returns what is wrong in each scored scenario, or "" for one that passes.
func runSuite(t *testing.T, url, era string) map[string]string {
	suite, results := support.Script(t, "conformance"), t.TempDir()
	// It exits with 1 after any failure. The saved results say which.
	output, _ := exec.Command(support.Node(t), suite, "server", "--url", url, "--requirements", era, "--output-dir", results).CombinedOutput()

	var scored struct{ Server []string }
	data, err := os.ReadFile(filepath.Join(suite, "..", "..", "requirements", era+".yaml"))
	if err == nil {
		err = yaml.Unmarshal(data, &scored)
	}
	if err != nil {
		t.Fatal(err)
	}
	faults := map[string]string{}
	for _, scenario := range scored.Server {
		files, _ := filepath.Glob(filepath.Join(results, "server-"+scenario+"-2*", "checks.json"))
		if len(files) != 1 {
			t.Fatalf("the suite saved %d results for %s:\n%s", len(files), scenario, output)
		}
		faults[scenario] = faultsIn(t, files[0])
	}
	return faults
}

func faultsIn(t *testing.T, path string) string {
	var checks []struct {
		ID, Status, ErrorMessage string
		Details                  any
	}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &checks)
	}
	if err != nil {
		t.Fatal(err)
	}
	var faults []string
	for _, c := range checks {
		if c.Status == "FAILURE" {
			details, _ := json.Marshal(c.Details)
			faults = append(faults, fmt.Sprintf("%s: %s %s", c.ID, c.ErrorMessage, details))
		}
	}
	return strings.Join(faults, "\n")
}
