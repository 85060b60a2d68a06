// Package damaged puts a server with seeded damage beside a sound one, and has the official
// TypeScript client read both through the gateway.
package damaged

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/damage"
	"github.com/toolmux/toolmux/interop/internal/support"
)

type reading struct {
	Lists  map[string][]json.RawMessage
	Unread []string
}

func read(t *testing.T, sdk, url string, results int) (r reading) {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), support.Node(t), "client.js", sdk, url, strconv.Itoa(results))
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, stderr.Bytes()[max(0, stderr.Len()-3000):])
	}
	check.Equal(t, json.Unmarshal(output, &r), nil)
	return r
}

func TestTheTypeScriptClientReadsPastDamage(t *testing.T) {
	const entries, results = 1500, 300
	sound := map[string]any{"url": damage.Sound("sound", 2).Serve(t), "prefix": ""}
	gateway := func(servers map[string]any) string {
		return support.Gateway(t, support.Config(t, map[string]any{"mcpServers": servers})) + "/mcp"
	}
	alone := gateway(map[string]any{"sound": sound})
	beside := gateway(map[string]any{"sound": sound, "odd": map[string]any{"url": damage.Damaged(2, entries).Serve(t)}})
	for _, sdk := range []string{"1", "2, old era", "2, new era"} {
		t.Run("version "+sdk, func(t *testing.T) {
			want, got := read(t, sdk, alone, 0), read(t, sdk, beside, results)
			check.Same(t, got.Unread, "[]")
			check.Equal(t, len(want.Lists), 4)
			for name, list := range want.Lists {
				t.Logf("%d %s", len(got.Lists[name]), name)
				if len(list) < 2 || len(got.Lists[name]) < entries*3/4 {
					t.Errorf("%d %s are listed alone, and %d beside the damage", len(list), name, len(got.Lists[name]))
				}
				for _, entry := range list {
					if !slices.ContainsFunc(got.Lists[name], func(other json.RawMessage) bool { return bytes.Equal(entry, other) }) {
						t.Errorf("the %s lack %s", name, entry)
					}
				}
			}
		})
	}
}
