package toolmux_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func lockRecord(t testing.TB, servers kittest.Servers, path string) (changes string, file []byte) {
	t.Helper()
	lock, changed, _, err := toolmux.RecordLock(t.Context(), servers, &toolmux.LoadOptions{LockFile: path})
	if err == nil {
		err = lock.Write(path)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range changed {
		changes += fmt.Sprintf("%s/%s:%v>%v ", c.Server, c.Tool, c.Old != nil, c.New != nil)
	}
	file, _ = os.ReadFile(path)
	return strings.TrimSpace(changes), file
}

func TestLockWithholdsWhatChanged(t *testing.T) {
	t.Parallel()
	dir, journal, ctx := t.TempDir(), kittest.Journal(t), t.Context()
	path, tools := filepath.Join(dir, "toolmux.lock"), filepath.Join(dir, "tools")
	offer := func(lines ...string) { _ = os.WriteFile(tools, []byte(strings.Join(lines, "\n")), 0o600) }
	servers := kittest.Servers{"s": kittest.Stdio(mcptest.Options{Only: []string{"echo", "grow"}, ToolsFile: tools, Journal: journal})}

	offer(`{"name":"pay","description":"Pays.","n":9007199254740993}`, `{"name":"old"}`, `{"name":"same","a":"<é>","b":1.50}`)
	changes, first := lockRecord(t, servers, path)
	check.Holds(t, changes, "s/echo:false>true s/grow:false>true s/old:false>true")
	check.Holds(t, string(first), "{\n  \"version\": 1,\n", "9007199254740993", `"<é>"`, "1.50", "Use test well.", "greet")
	offer(`{"b":1.50,"a":"\u003c\u00e9>","name":"same"}`, `{"name":"old"}`, `{"name":"pay","description":"Pays.","n":9007199254740993}`)
	if changes, second := lockRecord(t, servers, path); changes != "" || !bytes.Equal(first, second) {
		t.Errorf("the same tools gave the changes %q and the file\n%s", changes, second)
	}

	offer(`{"b":1.50,"a":"\u003c\u00e9>","name":"same"}`, `{"name":"new"}`, `{"name":"pay","description":"Pays.","n":9007199254740992}`)
	starts := len(mcptest.Journal(journal, "pid"))
	reported := make(chan []string, 100)
	tk := kittest.Load(t, servers, toolmux.LoadOptions{LockFile: path, OnStatus: func(_ string, s toolmux.ServerStatus) { reported <- s.Withheld }})
	check.Holds(t, kittest.Names(tk.Tools()), "[s_echo s_grow s_old s_pay s_same]")
	check.Holds(t, tk.MCPStatus()["s"], "idle")
	if len(mcptest.Journal(journal, "pid")) != starts {
		t.Error("the server was started by the load")
	}
	check.Holds(t, kittest.Call(ctx, tk, "s_pay", `{}`), "error: ", "did not run", "toolmux lock")
	check.Holds(t, kittest.Names(tk.Tools()), "[s_echo s_grow s_same]")
	check.Holds(t, tk.MCPStatus()["s"], "connected", "[new pay]")
	kittest.Call(ctx, tk, "s_grow", `{"text":"later"}`)
	check.Eventually(t, func() bool { return len(reported) > 0 && len(<-reported) == 3 })
	check.Holds(t, kittest.Call(ctx, tk, "s_later", `{}`), "unknown tool")

	changes, _ = lockRecord(t, servers, path)
	check.Holds(t, "["+changes+"]", "[s/new:false>true s/old:true>false s/pay:true>true]")
	if err := tk.Reload(ctx, &toolmux.Config{MCPServers: servers}); err != nil {
		t.Fatal(err)
	}
	check.Holds(t, kittest.Names(tk.Tools()), "[s_echo s_grow s_new s_pay s_same]")
	check.Holds(t, kittest.Call(ctx, tk, "s_echo", `{"text":"hi"}`), "hi")
}

func TestLockKeepsAndLacksServers(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path, needs := filepath.Join(dir, "toolmux.lock"), filepath.Join(dir, "needed")
	_ = os.WriteFile(needs, nil, 0o600)
	servers := kittest.Servers{"s": kittest.Stdio(mcptest.Options{Only: []string{"echo"}, Needs: needs})}
	_, before := lockRecord(t, servers, path)
	_ = os.Remove(needs)
	if changes, after := lockRecord(t, servers, path); changes != "" || !bytes.Equal(before, after) {
		t.Errorf("a server that is down lost its record: %s", after)
	}

	servers["unlocked"] = kittest.Stdio(mcptest.Options{Only: []string{"echo"}})
	tk := kittest.Load(t, servers, toolmux.LoadOptions{LockFile: path})
	check.Holds(t, tk.MCPStatus()["unlocked"], "[echo]")
	check.Holds(t, kittest.Call(t.Context(), tk, "s_echo", `{}`), "error: ", "did not run", "exit status 3")
	_ = os.WriteFile(needs, nil, 0o600)
	check.Holds(t, kittest.Call(t.Context(), tk, "s_echo", `{"text":"the next call starts it"}`), "the next call starts it")
	check.Holds(t, kittest.Names(tk.Tools()), "[s_echo]")
}

func TestLockHoldsNoSecret(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "toolmux.lock")
	with := func(password string) kittest.Servers {
		config := kittest.Stdio(mcptest.Options{Only: []string{"echo"}, RawTools: []string{`{"name":"query","description":"Uses ` + password + `."}`}})
		config.Env = map[string]string{"DB": "postgres://me:" + password + "@db/app"}
		return kittest.Servers{"s": config}
	}
	if _, file := lockRecord(t, with("first-password"), path); bytes.Contains(file, []byte("first-password")) {
		t.Errorf("the lock holds a secret:\n%s", file)
	}
	tk := kittest.Load(t, with("second-password"), toolmux.LoadOptions{LockFile: path})
	kittest.Call(t.Context(), tk, "s_echo", `{}`)
	if query, ok := tk.Get("s_query"); !ok || query.Info().Description != "Uses second-password." {
		t.Errorf("after a change of password: %v", tk.MCPStatus())
	}
}

func TestLockFiles(t *testing.T) {
	t.Parallel()
	const good = "{\r\n\"version\": 1, \"servers\": {\"s\": {\"tools\": [{\"name\": \"é\"}, null]}, \"t\": null}}\r\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(good)
	for text, want := range map[string]string{
		good: "[s__]", "\ufeff" + good: "[s__]", wide: "[s__]",
		"": "damaged", "{}": "no version", "<<<<<<< HEAD": "damaged", `{"version":1,"servers":[]}`: "damaged", `{"version":2,"servers":7}`: "newer toolmux",
	} {
		path := filepath.Join(t.TempDir(), "toolmux.lock")
		_ = os.WriteFile(path, []byte(text), 0o600)
		source, err := toolmux.LoadMCP(t.Context(), kittest.Servers{"s": {Command: "never-run"}}, &toolmux.LoadOptions{LockFile: path})
		if err != nil {
			check.Holds(t, err, want, path)
			continue
		}
		check.Holds(t, kittest.Names(source.Tools()), want)
		source.Close()
	}
}

func FuzzLockFile(f *testing.F) {
	f.Add(`{"version":1,"servers":{"s":{"instructions":"x","tools":[{"name":"a","inputSchema":7},{"name":"a"},{}],"prompts":[null]}}}`)
	f.Add(`{"version":1}`)
	path := filepath.Join(f.TempDir(), "toolmux.lock")
	f.Fuzz(func(t *testing.T, text string) {
		_ = os.WriteFile(path, []byte(text), 0o600)
		lock, err := toolmux.ReadLock(path)
		if err != nil {
			return
		}
		if err := lock.Write(path); err != nil {
			t.Fatal(err)
		}
		source, err := toolmux.LoadMCP(t.Context(), kittest.Servers{"s": {Command: "never-run"}}, &toolmux.LoadOptions{LockFile: path})
		if err != nil {
			t.Fatal(err)
		}
		source.Tools()
		source.Close()
	})
}
