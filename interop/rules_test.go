package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/ruletest"
	"github.com/toolmux/toolmux/interop/internal/support"
)

func TestANodeServerNeverReadsWhatTheRulesDeny(t *testing.T) {
	ruletest.Run(t, toolmux.ServerConfig{Command: support.Node(t), Args: []string{"testdata/recorder.js"}}, 800, 25)
}

// TestClientsApproveAWrite puts rules and an audit log in front of server-filesystem.
func TestClientsApproveAWrite(t *testing.T) {
	files, audit := check.Must(filepath.EvalSymlinks(t.TempDir()))(t), filepath.Join(t.TempDir(), "audit.jsonl")
	url := support.Gateway(t, support.Config(t, object{
		"mcpServers": object{"files": target{Command: support.Node(t), Args: []string{support.Script(t, "mcp-server-filesystem"), files}}},
		"audit":      object{"file": audit},
		"rules": []object{
			{"readOnly": true, "action": "allow"},
			{"tools": []string{"files/write_file"}, "arguments": object{"path": []string{files + "/private*"}}, "action": "deny", "message": "that file is private"},
			{"action": "ask"},
		},
	}))
	clients := []struct {
		era   string
		visit client
	}{{oldEra, typeScriptClient(1)}, {newEra, typeScriptClient(2)}, {oldEra, goClient(oldEra)}, {newEra, goClient(newEra)}}
	for i, c := range clients {
		path := fmt.Sprint(files, "/note", i)
		call := func(tool string, args object) step {
			return step{Method: "tools/call", Params: object{"name": tool, "arguments": args}}
		}
		v := c.visit(t, target{URL: url + "/mcp"}, []step{
			call("files_write_file", object{"path": path, "content": "approved"}),
			call("files_read_text_file", object{"path": path}),
			call("files_write_file", object{"path": files + "/x/../private", "content": "denied"}),
		})
		check.Equal(t, v.Era, c.era)
		check.Holds(t, v.Outcomes[0].Events, fmt.Sprintf(`Run files_write_file with {"content":"approved","path":%q}?`, path))
		check.Holds(t, v.Outcomes[1].Result, "approved")
		check.Holds(t, v.Outcomes[2].Result, "isError:true", "denied by rule 2: that file is private")
		check.Same(t, fmt.Sprint(len(v.Outcomes[0].Events), len(v.Outcomes[1].Events), len(v.Outcomes[2].Events)), "1 0 0")
	}
	check.Equal(t, len(check.Must(os.ReadDir(files))(t)), len(clients))
	lines := string(check.Must(os.ReadFile(audit))(t))
	for _, part := range []string{`"method":"answer","tool":"files_write_file","outcome":"ok"`, `"method":"tools/call","tool":"files_write_file","outcome":"denied"`} {
		check.Equal(t, strings.Count(lines, `"client":"interop",`+part), len(clients))
	}
}
