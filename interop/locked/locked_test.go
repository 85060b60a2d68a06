// Package locked tests the lock file with many real servers.
package locked

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/interop/internal/support"
)

func TestThirtyNodeServersAreListedAtOnce(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	servers := map[string]toolmux.ServerConfig{}
	for name, args := range map[string][]string{"everything": {"stdio"}, "filesystem": {dir}, "memory": {}} {
		args = append([]string{support.Script(t, "mcp-server-"+name)}, args...)
		for i := range 10 {
			servers[fmt.Sprint(name, i)] = toolmux.ServerConfig{Command: support.Node(t), Args: args, Timeout: 3 * time.Minute}
		}
	}
	opts := toolmux.LoadOptions{LockFile: filepath.Join(dir, "toolmux.lock")}
	lock, recorded, status, err := toolmux.RecordLock(ctx, servers, &opts)
	if err == nil {
		err = lock.Write(opts.LockFile)
	}
	if err != nil || strings.Count(fmt.Sprint(status), "connected") != len(servers) {
		t.Fatal(err, status)
	}

	var tk *toolmux.Toolkit
	best := time.Hour // of a few runs, since a busy machine can delay any one
	for range 5 {
		began := time.Now()
		tk, err = toolmux.New(ctx, toolmux.Options{Config: &toolmux.Config{MCPServers: servers}, Load: opts})
		if err != nil {
			t.Fatal(err)
		}
		defer tk.Close()
		if listed := len(tk.Tools()); listed != len(recorded) {
			t.Fatalf("%d tools are listed, of %d", listed, len(recorded))
		}
		best = min(best, time.Since(began))
	}
	t.Logf("%d tools are listed in %v", len(recorded), best)
	if best > 100*time.Millisecond || children() != 0 {
		t.Errorf("that is too slow, or %d children are too many", children())
	}

	// Each kind of server still is as it was recorded, and only those that are called start.
	for tool, args := range map[string]string{"everything3_echo": `{"message":"hi"}`, "filesystem3_list_allowed_directories": `{}`, "memory3_read_graph": `{}`} {
		if result, err := tk.Execute(ctx, tool, json.RawMessage(args)); err != nil || result.IsError() {
			t.Fatal(tool, result, err)
		}
	}
	if status := tk.MCPStatus(); len(tk.Tools()) != len(recorded) || strings.Count(fmt.Sprint(status), "idle") != len(servers)-3 {
		t.Errorf("%d tools are listed, with %v", len(tk.Tools()), status)
	}
	if _, err := os.Stat("/proc/self/stat"); err == nil && children() < 3 {
		t.Error("the test can't see its children")
	}
}

// children counts the processes whose parent is this one, where there is a /proc.
func children() (n int) {
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		stat, _ := os.ReadFile(file)
		if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); len(fields) > 1 && fields[1] == fmt.Sprint(os.Getpid()) {
			n++
		}
	}
	return n
}
