//go:build linux

package instances

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/sys/proc"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/interop/internal/support"
)

// serves waits until a user's server has that folder and no other. The server takes up roots in the background.
func (u *user) serves(dir string) {
	u.t.Helper()
	var got string
	defer func() { u.t.Logf("%s: %s", u.name, got) }()
	check.Eventually(u.t, func() bool {
		got = u.call("list_allowed_directories", nil)
		return got == "Allowed directories:\n"+dir
	})
}

func (u *user) read(dir string) string {
	return u.call("read_text_file", object{"path": filepath.Join(dir, "owner")})
}

//nolint:staticcheck // Roots are deprecated, and servers still use them.
func TestFilesystemServesEachClientsRoots(t *testing.T) {
	support.Offline(t, func(t *testing.T, command string) {
		server := object{"command": support.Node(t), "args": []string{support.Script(t, "mcp-server-filesystem")}}
		endpoint := serve(t, command, server, nil)
		stdio := exec.Command(command, "serve", "--stdio", "--config", support.Config(t, object{"mcpServers": object{"s": server}}))
		users := []*user{
			user{name: "ann", era: oldEra, root: project(t, "ann")}.connect(t, endpoint),
			user{name: "bob", era: oldEra, root: project(t, "bob")}.connect(t, endpoint),
			user{name: "cy", era: newEra, root: project(t, "cy")}.connect(t, endpoint),
			user{name: "di", era: oldEra, root: project(t, "di")}.connectBy(t, &mcp.CommandTransport{Command: stdio}),
		}
		for i, u := range users {
			u.serves(u.root)
			check.Same(t, u.read(u.root), u.name)
			check.Holds(t, u.read(users[(i+1)%len(users)].root), "Access denied")
		}

		ann, bob, next := users[0], users[1], project(t, "next")
		ann.client.AddRoots(rootAt(next))
		ann.client.RemoveRoots(rootAt(ann.root).URI)
		ann.serves(next)
		bob.serves(bob.root)
	})
}

// needsSandbox ends the test where there is no sandbox, once it has seen that the command says so.
func needsSandbox(t *testing.T, command string) {
	reason := (&proc.Sandbox{NoNetwork: true}).Check()
	if reason == nil {
		return
	}
	config := support.Config(t, object{"mcpServers": object{"s": object{"command": "true", "sandbox": object{"network": false}}}})
	output, _ := exec.Command(command, "check", "--config", config).CombinedOutput()
	check.Holds(t, string(output), "the sandbox")
	t.Skip(reason)
}

func TestNpxRunsAServerInTheSandbox(t *testing.T) {
	support.Offline(t, func(t *testing.T, command string) {
		needsSandbox(t, command)
		docs, out, secret := project(t, "docs"), t.TempDir(), project(t, "secret")
		// The server itself would serve all three. npx finds it among the installed packages.
		u := user{name: "ann", era: oldEra}.connect(t, serve(t, command, object{
			"command": "npx", "args": []string{"--no", "@modelcontextprotocol/server-filesystem", docs, out, secret}, "cwd": support.Dir(),
			"sandbox": object{"read": []string{support.Dir(), docs}, "write": []string{out}, "network": false},
		}, nil))
		write := func(dir string) string {
			return u.call("write_file", object{"path": filepath.Join(dir, "new"), "content": "written"})
		}
		check.Same(t, u.read(docs), "docs")
		check.Holds(t, u.read(secret), "EACCES")
		check.Holds(t, write(docs), "EACCES")
		check.Holds(t, write(out), "Successfully")
		check.Same(t, string(check.Must(os.ReadFile(filepath.Join(out, "new")))(t)), "written")
	})
}
