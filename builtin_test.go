package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/sys/proc"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func ExampleBuiltins() {
	root, err := os.MkdirTemp("", "project")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(root)

	tools, err := toolmux.Builtins(toolmux.BuiltinOptions{Root: root, Tools: map[string]bool{"bash": false}})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	tk, err := toolmux.New(ctx, toolmux.Options{Tools: tools})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close()

	for _, call := range [][2]string{
		{"write", `{"path":"notes/plan.txt","content":"Ship on Friday.\n"}`},
		{"edit", `{"path":"notes/plan.txt","oldString":"Friday","newString":"Monday"}`},
		{"grep", `{"pattern":"(?i)ship"}`},
	} {
		result, err := tk.Execute(ctx, call[0], json.RawMessage(call[1]))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(result.Text())
	}
	// Output:
	// Wrote notes/plan.txt.
	// Edited notes/plan.txt. Replacements: 1.
	// notes/plan.txt:1:Ship on Monday.
}

type builtinArgs = map[string]any

// A builtinKit calls builtins through a toolkit.
type builtinKit struct {
	*toolmux.Toolkit
	t testing.TB
}

func newBuiltinKit(t testing.TB, opts toolmux.BuiltinOptions) builtinKit {
	t.Helper()
	tk, err := toolmux.New(t.Context(), toolmux.Options{Config: &toolmux.Config{Builtins: &opts}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tk.Close() })
	return builtinKit{tk, t}
}

func (k builtinKit) result(tool string, args builtinArgs) *toolmux.Result {
	data, _ := json.Marshal(args)
	result, err := k.Execute(k.t.Context(), tool, data)
	if err != nil {
		k.t.Error(err)
		return toolmux.ErrorResult(err)
	}
	return result
}

// gives checks for a success with exactly that text.
func (k builtinKit) gives(tool string, args builtinArgs, want string) {
	k.t.Helper()
	if r := k.result(tool, args); r.IsError() || r.Text() != want {
		k.t.Errorf("%s %.200v:\ngot  %.500q (error: %v)\nwant %.500q", tool, args, r.Text(), r.IsError(), want)
	}
}

// fails checks for an error result that has that text in it.
func (k builtinKit) fails(tool string, args builtinArgs, want string) {
	k.t.Helper()
	if r := k.result(tool, args); !r.IsError() || !strings.Contains(r.Text(), want) {
		k.t.Errorf("%s %.200v:\ngot %.500q (error: %v)\nwant an error with %q", tool, args, r.Text(), r.IsError(), want)
	}
}

func TestBuiltinSwitches(t *testing.T) {
	for want, opts := range map[string]toolmux.BuiltinOptions{
		"bash! read write! edit! grep glob webfetch apply_patch! question todowrite": {},
		"read write! edit! grep glob apply_patch! question todowrite":                {Tools: map[string]bool{"bash": false, "webfetch": false}},
		"read":                               {Tools: map[string]bool{"read": true, "grep": false}},
		`tools: there is no builtin "Bash"`:  {Tools: map[string]bool{"Bash": false}},
		"root: ":                             {Root: filepath.Join(t.TempDir(), "gone")},
		`allowAddresses: "localhost" is not`: {AllowAddresses: []string{"localhost"}},
	} {
		tools, err := toolmux.Builtins(opts)
		var names []string
		for _, tool := range tools {
			info := tool.Info()
			if info.Source != toolmux.SourceBuiltin || !json.Valid(info.Annotations) {
				t.Errorf("%+v", info)
			}
			if strings.Contains(string(info.Annotations), `"readOnlyHint":false`) {
				info.Name += "!"
			}
			names = append(names, info.Name)
		}
		if got := strings.Join(names, " "); got != want && !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func newBashKit(t *testing.T) (builtinKit, string) {
	if runtime.GOOS == "windows" {
		t.Skip("the commands are for Unix")
	}
	t.Setenv("BUILTIN_SECRET", "secret")
	t.Setenv("BUILTIN_NAMED", "named")
	root := filesWrite(t, map[string]string{"sub/file": "in sub"})
	return newBuiltinKit(t, toolmux.BuiltinOptions{
		Root: root, Env: map[string]string{"OWN": "own"}, InheritEnv: []string{"BUILTIN_NAMED"},
		Sandbox: &toolmux.SandboxConfig{Disabled: noSandbox != nil},
	}), root
}

// noSandbox is why this system has no sandbox, or nil.
var noSandbox = new(proc.Sandbox).Check()

func TestBuiltinBashIsConfined(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the commands are for Unix")
	}
	t.Parallel()
	dir := filesWrite(t, map[string]string{"root/a": "a", "other/b": "b", "skills/s/run.sh": "echo skill"})
	with := func(sandbox string) builtinKit {
		path := filepath.Join(dir, "toolmux.json")
		check.Same(t, os.WriteFile(path, []byte(`{"skills": ["skills"], "builtins": {"root": "root", "sandbox": `+sandbox+`}}`), 0o600), "<nil>")
		return builtinKit{kittest.Open(t, toolmux.Options{Config: check.Must(toolmux.ReadConfig(path))(t)}), t}
	}
	run := func(command string) builtinArgs { return builtinArgs{"command": command} }
	with("false").gives("bash", run("cat ../other/b"), "b")
	k := with("null")
	k.gives("read", builtinArgs{"path": "a"}, "a")
	if noSandbox != nil {
		k.fails("bash", run("true"), `set "sandbox": false`)
		return
	}
	k.gives("bash", run("cp a $TMPDIR/c && mv $TMPDIR/c . && cat c && sh ../skills/s/run.sh"), "askill\n")
	k.fails("bash", run("cat ../other/b"), "Permission denied")
	k.fails("bash", builtinArgs{"command": "cat b", "workdir": "../other"}, "Permission denied")
	k.fails("bash", run("touch ../skills/new"), "Permission denied")

	site := httptest.NewServer(http.NotFoundHandler())
	defer site.Close()
	connect := run("exec 3<>/dev/tcp/" + strings.Replace(site.Listener.Addr().String(), ":", "/", 1))
	k.gives("bash", connect, "")
	k = with(`{"read": ["other"], "network": false}`)
	k.gives("bash", run("cat a ../other/b"), "ab")
	k.fails("bash", run("rm ../other/b"), "Permission denied")
	k.fails("bash", connect, "Permission denied")
}

func TestServersInASandbox(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, top, entry, want string }{
		{"none", ``, `"sandbox": false`, "read out outside"},
		{"switched off", ``, `"sandboxEnabled": false, "sandbox": {"filesystem": {}}`, "read out outside"},
		{"bare", ``, `"sandbox": true`, ""},
		{"paths", ``, `"sandbox": {"read": ["notes"], "write": ["out"], "network": false}`, "read out"},
		{"VS Code's", ``, `"sandboxEnabled": true, "sandbox": {"filesystem": {"allowWrite": ["${workspaceFolder}/out"], "denyRead": ["/home/nobody/.ssh"]}}`, "read out"},
		{"VS Code's at the top", `"sandbox": {"filesystem": {"allowWrite": ["out"]}, "network": {"allowedDomains": ["*"]}},`, `"sandboxEnabled": true`, "read out"},
		{"domains", ``, `"sandboxEnabled": true, "sandbox": {"network": {"allowedDomains": ["example.com"]}}`, "error: a list of domains can't be enforced"},
		{"a hole", ``, `"sandboxEnabled": true, "sandbox": {"filesystem": {"denyRead": ["notes"]}}`, "error: can't be denied"},
		{"missing", ``, `"sandbox": {"write": ["gone"]}`, "error: create it"},
		{"mistyped", ``, `"sandbx": true`, `error: did you mean "sandbox"`},
		{"mistyped inside", ``, `"sandbox": {"netwrk": false}`, `error: did you mean "network"`},
	} {
		t.Run(c.name, func(t *testing.T) {
			if runtime.GOOS == "windows" {
				t.Skip("the commands are for Unix")
			}
			// The server is a script that says what it could do, and ends.
			const script = `exec 2>/dev/null; cat notes && echo read >&3; touch out/a && echo out >&3; touch a && echo outside >&3`
			dir := filesWrite(t, map[string]string{"notes": "", "out/keep": "", ".vscode/mcp.json": fmt.Sprintf(
				`{%s "servers": {"s": {"command": "sh", "args": ["-c", "echo could: $( (%s) 3>&1 >/dev/null). >&2"], %s}}}`, c.top, script, c.entry)})
			config := check.Must(toolmux.ReadConfig(filepath.Join(dir, ".vscode/mcp.json")))(t)
			want, refused := strings.CutPrefix(c.want, "error: ")
			if !refused {
				want = "could: " + want + "."
			}
			if server := config.MCPServers["s"]; noSandbox != nil && server.Err == nil && server.Sandbox != nil {
				want = noSandbox.Error()
			}
			check.Holds(t, kittest.Load(t, config.MCPServers, toolmux.LoadOptions{}).MCPStatus()["s"].Err, want)
		})
	}
	check.Holds(t, toolmux.ServerConfig{URL: "http://127.0.0.1:1", Sandbox: &toolmux.SandboxConfig{}}.Check(), "only a local server")
}

func TestSandboxedServerServes(t *testing.T) {
	t.Parallel()
	server := kittest.Stdio(mcptest.Options{Only: []string{"echo"}})
	server.Sandbox = &toolmux.SandboxConfig{Network: new(false)}
	tk := kittest.Load(t, kittest.Servers{"s": server}, toolmux.LoadOptions{})
	if noSandbox != nil {
		check.Holds(t, tk.MCPStatus()["s"].Err, noSandbox.Error())
		return
	}
	check.Same(t, kittest.Call(t.Context(), tk, "s_echo", `{"text": "confined"}`), "confined")
}

func ExampleSandboxConfig() {
	server := toolmux.ServerConfig{
		Command: "mcp-server-filesystem",
		Args:    []string{"./docs", "./out"},
		Sandbox: &toolmux.SandboxConfig{Read: []string{"./docs"}, Write: []string{"./out"}, Network: new(false)},
	}
	if err := server.Check(); err != nil {
		log.Print("this server would not start here: ", err)
	}
	// Output:
}

func TestBuiltinBash(t *testing.T) {
	k, _ := newBashKit(t)
	k.gives("bash", builtinArgs{"command": "echo out; echo err >&2; cat; echo $# \"'\"", "description": "Print"}, "out\nerr\n0 '\n")
	k.gives("bash", builtinArgs{"command": "cat file", "workdir": "sub", "timeout": 1e30}, "in sub")
	k.gives("bash", builtinArgs{"command": "echo $BUILTIN_SECRET $BUILTIN_NAMED $OWN"}, "named own\n")
	k.gives("bash", builtinArgs{"command": "sleep 600 & # holds the pipe"}, "")
	k.fails("bash", builtinArgs{"command": "echo why; exit 3"}, "why\nexit status 3")
	k.fails("bash", builtinArgs{"command": "true", "workdir": "gone"}, "is not a folder")
	k.fails("bash", builtinArgs{"command": "true", "timeout": -1}, "negative")
	k.fails("bash", builtinArgs{"command": "trap '' TERM; sleep 600 & sleep 600", "timeout": 50}, "timed out after 50ms")

	text := k.result("bash", builtinArgs{"command": "seq 100000"}).Text()
	if len(text) > 51_000 || !strings.HasPrefix(text, "1\n2\n") || !strings.HasSuffix(text, "\n100000\n") || !strings.Contains(text, "[Cut 538895 bytes here.") {
		t.Errorf("long output gave %d bytes: %.50q", len(text), text)
	}
}

func TestBuiltinBashEndsWithTheToolkit(t *testing.T) {
	k, root := newBashKit(t)
	result := make(chan *toolmux.Result)
	go func() {
		result <- k.result("bash", builtinArgs{"command": "echo started; touch started; sleep 600", "timeout": 600_000})
	}()
	for ; ; time.Sleep(time.Millisecond) {
		if _, err := os.Stat(filepath.Join(root, "started")); err == nil {
			break
		}
	}
	k.Close()
	if r := <-result; !r.IsError() || !strings.HasPrefix(r.Text(), "started\n") {
		t.Errorf("got %q", r.Text())
	}
}

func TestBuiltinWebfetch(t *testing.T) {
	const page = `<title>T</title><style>p{}</style><h1>Café</h1><script>x()</script><p>One <b>two</b>
		<a href="next">three</a><br>four <img src="data:image/png;base64,AAAA"></p><table><tr><th>a<th>b<tr><td>1<td>2</table><pre>x
  y</pre>`
	late := strings.Repeat(" ", 2000) + "é"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, ok := map[string][2]string{
			"/dir/page": {"text/html", page},
			"/latin":    {"text/html", "<meta charset=windows-1252><p>caf\xe9"},
			"/utf16":    {"text/plain", filesUTF16("café")},
			"/json":     {"application/json", late},
			"/image":    {"application/octet-stream", filesPNG},
			"/zip":      {"application/zip", "PK\x00\x00"},
			"/long":     {"text/plain", strings.Repeat("x", 50_000) + "rest"},
			"/huge":     {"text/plain", strings.Repeat("x", 5<<20+1)},
		}[r.URL.Path]
		switch {
		case ok:
			w.Header().Set("Content-Type", content[0])
			fmt.Fprint(w, content[1])
		case r.URL.Path == "/redirect":
			http.Redirect(w, r, r.URL.RawQuery, http.StatusFound)
		case r.URL.Path == "/hang":
			<-r.Context().Done()
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	at := server.URL

	k := newBuiltinKit(t, toolmux.BuiltinOptions{AllowAddresses: []string{"127.0.0.1"}})
	k.gives("webfetch", builtinArgs{"url": at + "/redirect?/dir/page"},
		"# Café\n\nOne **two** [three]("+at+"/dir/next)  \nfour \n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```\nx\n  y\n```")
	k.gives("webfetch", builtinArgs{"url": at + "/dir/page", "format": "text"}, "Café\nOne two three\nfour \na\tb\n1\t2\nx\n  y")
	k.gives("webfetch", builtinArgs{"url": at + "/dir/page", "format": "html"}, page)
	k.gives("webfetch", builtinArgs{"url": at + "/latin"}, "café")
	k.gives("webfetch", builtinArgs{"url": at + "/utf16"}, "café")
	k.gives("webfetch", builtinArgs{"url": at + "/json"}, late)
	k.gives("webfetch", builtinArgs{"url": at + "/image"}, "[image image/png]")
	k.gives("webfetch", builtinArgs{"url": at + "/long", "offset": 50_000}, "rest")
	k.fails("webfetch", builtinArgs{"url": at + "/zip"}, "not text: application/zip")
	k.fails("webfetch", builtinArgs{"url": at + "/huge"}, "too large")
	k.fails("webfetch", builtinArgs{"url": at + "/gone"}, "HTTP 404 Not Found\n404 page not found")
	k.fails("webfetch", builtinArgs{"url": at + "/hang", "timeout": 0.05}, "timed out after 50ms")
	k.fails("webfetch", builtinArgs{"url": at, "format": "pdf"}, "format is markdown, text or html")
	k.fails("webfetch", builtinArgs{"url": "file:///page.html"}, "must start with http")

	newBuiltinKit(t, toolmux.BuiltinOptions{}).fails("webfetch", builtinArgs{"url": at + "/latin"}, "refused: 127.0.0.1 is a loopback")

	t.Run("redirect to an address that is not allowed", func(t *testing.T) {
		listener, err := net.Listen("tcp", "127.0.0.2:0")
		if err != nil {
			t.Skip(err)
		}
		other := &httptest.Server{Listener: listener, Config: &http.Server{Handler: server.Config.Handler}}
		other.Start()
		defer other.Close()
		builtinKit{k.Toolkit, t}.fails("webfetch", builtinArgs{"url": at + "/redirect?" + other.URL + "/latin"}, "refused: 127.0.0.2")
	})
}

func TestBuiltinQuestion(t *testing.T) {
	k := newBuiltinKit(t, toolmux.BuiltinOptions{})
	k.fails("question", builtinArgs{"questions": []any{}}, "empty")
	args := builtinArgs{"questions": []builtinArgs{
		{"question": "Name?"},
		{"question": "Size?", "header": "Size", "options": []string{"S", "L"}},
		{"question": "Extras?", "options": []string{"a", "b"}, "multiple": true},
	}}
	for want, answer := range map[string]toolmux.Answer{
		"Name? \"n\"\nSize? \"L\"\nExtras? [\"a\",\"b\"]": {Action: toolmux.Accept, Content: json.RawMessage(`{"answer1":"n","answer2":"L","answer3":["a","b"]}`)},
		"does not fit":     {Action: toolmux.Accept, Content: json.RawMessage(`{"answer1":"n","answer2":"XL","answer3":[]}`)},
		"chose to decline": {Action: toolmux.Decline},
	} {
		pending := k.result("question", args).Pending()
		if pending == nil || pending.Request.Kind != toolmux.RequestQuestion || pending.Request.Message != "Name?\nSize? (S, L)\nExtras? (a, b)" {
			t.Fatalf("pending: %+v", pending)
		}
		result, err := k.Resume(t.Context(), pending, answer)
		if err != nil {
			result = toolmux.ErrorResult(err)
		}
		if !strings.Contains(result.Text(), want) {
			t.Errorf("got %q, want %q", result.Text(), want)
		}
	}
}

func TestBuiltinTodos(t *testing.T) {
	k := newBuiltinKit(t, toolmux.BuiltinOptions{})
	k.gives("todowrite", builtinArgs{"todos": []builtinArgs{
		{"content": "a", "status": "completed", "id": "1"}, {"content": "b", "status": "in_progress", "priority": "high"}, {"content": "c"},
	}}, "2 of 3 left.\n[x] a\n[>] b (high)\n[ ] c")
	k.gives("todowrite", builtinArgs{"todos": []any{}}, "0 of 0 left.") // nothing of the last call's is kept
	k.fails("todowrite", builtinArgs{"todos": []builtinArgs{{"content": "a", "status": "done"}}}, `not "done"`)
}

func newFilesKit(t testing.TB, files map[string]string) (builtinKit, string) {
	root := filesWrite(t, files)
	return newBuiltinKit(t, toolmux.BuiltinOptions{Root: root}), root
}

// filesAre checks that dir holds exactly these files, and no empty folder.
func filesAre(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, _ error) error {
		path := filepath.Join(dir, name)
		if target, err := os.Readlink(path); err == nil {
			got[name] = "-> " + strings.ReplaceAll(target, dir, "$DIR")
		} else if inside, _ := os.ReadDir(path); len(inside) == 0 || !entry.IsDir() {
			data, _ := os.ReadFile(path)
			got[name] = string(data)
		}
		return nil
	})
	if !maps.Equal(got, want) {
		t.Errorf("the files are %q\nwant %q", got, want)
	}
}

func filesPatch(body string) builtinArgs {
	return builtinArgs{"patchText": "*** Begin Patch\n" + body + "\n*** End Patch"}
}

func TestBuiltinRead(t *testing.T) {
	long, wide := strings.Repeat("x", 50_000), strings.Repeat("y", 29_999)+"\n"
	k, root := newFilesKit(t, map[string]string{
		"d/plain": "a\nb\nc", "d/sub/empty": "", "windows": filesUTF16("é\r\nb\r\n"), "logo": filesPNG, "bin": "\x00",
		"long": "a\n" + long + long + "z\nb\n", "wide": wide + wide,
	})
	k.gives("read", builtinArgs{"path": filepath.Join(root, "d", "plain")}, "a\nb\nc")
	k.gives("read", builtinArgs{"path": "d/plain", "offset": 2, "limit": 1}, "b\n\n[Cut after line 2. Call again with offset=3 for the rest.]")
	k.gives("read", builtinArgs{"path": "d/plain", "offset": 3, "limit": 1}, "c")
	k.gives("read", builtinArgs{"path": "d/sub/empty"}, "")
	k.gives("read", builtinArgs{"path": "d"}, "plain\nsub/\n")
	k.gives("read", builtinArgs{"path": "windows"}, "é\nb\n")
	k.gives("read", builtinArgs{"path": "logo"}, "[image image/png]")
	k.gives("read", builtinArgs{"path": "wide"}, wide+"\n[Cut after line 1. Call again with offset=2 for the rest.]")
	k.gives("read", builtinArgs{"path": "long", "offset": 2}, long+"\n\n[Cut inside line 2. Call again with offset=2 and column=50001 for the rest.]")
	k.gives("read", builtinArgs{"path": "long", "offset": 2, "column": 100_001}, "z\nb\n")
	k.fails("read", builtinArgs{"path": "d/plain", "offset": 4}, "there are 3 lines")
	k.fails("read", builtinArgs{"path": "d/plain", "limit": -1}, "negative")
	k.fails("read", builtinArgs{"path": "bin"}, "binary")
	k.fails("read", builtinArgs{"path": "gone"}, "gone: ")
	k.fails("read", builtinArgs{"path": strings.Repeat("a/", 3000)}, "longer than")
	if runtime.GOOS != "windows" && exec.Command("mkfifo", filepath.Join(root, "d", "pipe")).Run() == nil {
		k.fails("read", builtinArgs{"path": "d/pipe"}, "not a regular file")
		k.fails("write", builtinArgs{"path": "d/pipe", "content": ""}, "not a regular file")
		k.gives("grep", builtinArgs{"path": "d", "pattern": "c"}, "d/plain:3:c")
	}
}

func TestBuiltinFilesStayInside(t *testing.T) {
	files := map[string]string{
		"secret": "SECRET", "root-2/secret": "SECRET", "root/file": "text", "alias": "-> root",
		"root/link": "-> ../secret", "root/up": "-> ..", "root/absolute": "-> $DIR/secret", "root/dangling": "-> ../new", "root/loop": "-> loop",
		"root/inside": "-> $DIR/root/file",
	}
	dir := filesWrite(t, files)
	k := newBuiltinKit(t, toolmux.BuiltinOptions{Root: filepath.Join(dir, "alias")})
	const outside = "is outside the root"
	for _, path := range []string{"../secret", "a/../../secret", "link", "up/secret", "up/new/new", "absolute", "dangling", dir + "/secret", dir + "/root-2/secret"} {
		k.fails("read", builtinArgs{"path": path}, outside)
		k.fails("write", builtinArgs{"path": path, "content": "x"}, outside)
		k.fails("edit", builtinArgs{"path": path, "oldString": "S", "newString": "x"}, outside)
		k.fails("grep", builtinArgs{"path": path, "pattern": "S"}, outside)
		k.fails("glob", builtinArgs{"path": path, "pattern": "*"}, outside)
		k.fails("apply_patch", filesPatch("*** Add File: "+path), outside)
		k.fails("apply_patch", filesPatch("*** Update File: file\n*** Move to: "+path), outside)
	}
	k.fails("apply_patch", filesPatch("*** Delete File: up/secret"), outside)
	k.fails("glob", builtinArgs{"pattern": "../*"}, outside)
	k.fails("read", builtinArgs{"path": "loop"}, "loop: ")
	k.fails("write", builtinArgs{"path": "loop", "content": ""}, "loop: ")
	if text := k.result("grep", builtinArgs{"pattern": "."}).Text(); !strings.HasPrefix(text, "file:1:text\ninside:1:text") || strings.Contains(text, "SECRET") {
		t.Errorf("grep gave %q", text)
	}
	for _, path := range []string{"inside", dir + "/alias/file", dir + "/root/file"} {
		k.gives("read", builtinArgs{"path": path}, "text")
	}
	filesAre(t, dir, files)
}

func TestBuiltinWriteAndEdit(t *testing.T) {
	k, root := newFilesKit(t, map[string]string{
		"crlf": "a\r\nb\r\nc\r\n", "mixed": "a\r\nb\nc\r\nb\n", "bom": "\ufeffold\r\n", "utf16": filesUTF16("é\r\n"), "latin": "\xe9 a",
		"script": "aaa\n", "link": "-> script", "bin": "\x00a\r\n",
	})
	if err := os.Chmod(filepath.Join(root, "script"), 0o751); err != nil {
		t.Fatal(err)
	}
	edit := func(path, old, replacement string) builtinArgs {
		return builtinArgs{"path": path, "oldString": old, "newString": replacement}
	}
	for _, args := range []builtinArgs{edit("crlf", "\nb\n", "\nB\nB\n"), edit("utf16", "é", "é\nü"), edit("latin", "a", "b"), edit("link", "aaa", "aaab")} {
		k.gives("edit", args, fmt.Sprintf("Edited %s. Replacements: 1.", args["path"]))
	}
	k.fails("edit", edit("mixed", "b", "x"), "ambiguous: it is in 2 places")
	k.fails("edit", edit("script", "aa", "x"), "ambiguous")
	k.fails("edit", edit("script", "z", "x"), "not found")
	k.fails("edit", edit("script", "", "x"), "must not be empty")
	k.fails("edit", edit("bin", "a", "x"), "not a text file")
	k.fails("edit", edit("gone", "a", "x"), "does not exist")
	k.gives("edit", builtinArgs{"path": "mixed", "oldString": "b", "newString": "$1", "replaceAll": true}, "Edited mixed. Replacements: 2.")
	for path, content := range map[string]string{"bom": "new\n", "bin": "text\n", "new/deep/file": "a\r\nb\n", "empty": ""} {
		k.gives("write", builtinArgs{"path": path, "content": content}, "Wrote "+path+".")
	}
	k.fails("write", builtinArgs{"path": "new", "content": ""}, "is a folder")
	filesAre(t, root, map[string]string{
		"crlf": "a\r\nB\r\nB\r\nc\r\n", "mixed": "a\r\n$1\nc\r\n$1\n", "bom": "\ufeffnew\r\n", "utf16": filesUTF16("é\r\nü\r\n"), "latin": "\xe9 b",
		"script": "aaab\n", "link": "-> script", "bin": "text\n", "new/deep/file": "a\r\nb\n", "empty": "",
	})
	k.gives("apply_patch", filesPatch("*** Update File: script\n*** Move to: moved"), "Applied the patch.\nU script -> moved")
	if info, err := os.Stat(filepath.Join(root, "moved")); err != nil || runtime.GOOS != "windows" && info.Mode() != 0o751 {
		t.Errorf("after an edit and a move: %v, %v", info, err)
	}
}

func TestBuiltinRespectsPermissions(t *testing.T) {
	if os.Geteuid() <= 0 {
		t.Skip("needs a Unix user other than root")
	}
	k, root := newFilesKit(t, map[string]string{"locked": "a", "hidden": "a"})
	for name, mode := range map[string]fs.FileMode{"locked": 0o444, "hidden": 0} {
		if err := os.Chmod(filepath.Join(root, name), mode); err != nil {
			t.Fatal(err)
		}
	}
	k.fails("write", builtinArgs{"path": "locked", "content": "b"}, "locked: permission denied")
	k.gives("grep", builtinArgs{"pattern": "a"}, "locked:1:a\n[Files or folders that could not be read: 1.]")
}

func TestBuiltinConcurrentEdits(t *testing.T) {
	const letters = "abcdefghijklmnop"
	k, root := newFilesKit(t, map[string]string{"file": letters, "link": "-> file"})
	kits := []builtinKit{k}
	if runtime.GOOS != "windows" {
		kits = append(kits, newBuiltinKit(t, toolmux.BuiltinOptions{Root: root}))
	}
	var wg sync.WaitGroup
	for i, letter := range strings.Split(letters, "") {
		wg.Go(func() {
			path := []string{"file", "link", "./file"}[i%3]
			kits[i%len(kits)].result("edit", builtinArgs{"path": path, "oldString": letter, "newString": strings.ToUpper(letter)})
			if text := k.result("read", builtinArgs{"path": "file"}).Text(); strings.ToLower(text) != letters {
				t.Errorf("a reader saw %q", text)
			}
		})
	}
	wg.Wait()
	filesAre(t, root, map[string]string{"file": strings.ToUpper(letters), "link": "-> file"})
}

func TestBuiltinPatch(t *testing.T) {
	before := map[string]string{"a": "one\r\ntwo\r\n", "b": "b\n", "c": "c\n", "link": "-> a"}
	const good = "*** Update File: a\n@@\n one\n-two\n+2\n*** Delete File: link\n*** Delete File: c\n" +
		"*** Add File: new/file\n+x\n*** Update File: new/file\n+y\n*** Update File: b\n*** Move to: new/b\n-b\n+B\n"
	k, root := newFilesKit(t, before)
	for bad, want := range map[string]string{
		"*** Update File: a\n-three":             "a: hunk 1",
		"*** Update File: c\n+c":                 "c: file does not exist",
		"*** Delete File: gone":                  "gone: file does not exist",
		"*** Add File: a\n+x":                    "a exists already",
		"*** Update File: new/b\n*** Move to: a": "a exists already",
		"*** Update File: link\n+x":              "link is a link that this patch deletes",
		"nonsense":                               "line 17 of the patch",
		"*** Add File: new\n+x":                  "new: ", // fails only on disk, after all the rest
	} {
		k.fails("apply_patch", filesPatch(good+bad), "the patch was not applied: "+want)
		filesAre(t, root, before)
	}
	k.gives("apply_patch", filesPatch(good), "Applied the patch.\nU a\nD link\nD c\nA new/file\nU new/file\nU b -> new/b")
	filesAre(t, root, map[string]string{"a": "one\r\n2\r\n", "new/b": "B\n", "new/file": "x\ny\n"})
}

func TestBuiltinSearch(t *testing.T) {
	k, root := newFilesKit(t, map[string]string{
		"a.go": "one\nhit\n", "src/b.go": "hit\r\n", "src/deep/c.ts": filesUTF16("x\r\nhit"), "z.txt": "\ufeffhit",
		"data.bin": "hit\n\x00", ".gitignore": "out/\n*.log", "out/d.go": "hit", "src/e.log": "hit", ".git/config": "hit",
		"big": strings.Repeat("some filler\n", 50_000) + strings.Repeat("x", 600_000) + "far" + strings.Repeat("y", 1000) + "\nfar",
	})
	k.gives("grep", builtinArgs{"pattern": "^hit$"}, "a.go:2:hit\nsrc/b.go:1:hit\nsrc/deep/c.ts:2:hit\nz.txt:1:hit")
	k.gives("grep", builtinArgs{"pattern": "(?i)HIT", "include": "*.{ts,txt}", "limit": 2}, "src/deep/c.ts:2:hit\nz.txt:1:hit")
	k.gives("grep", builtinArgs{"pattern": "hit", "path": "src", "include": "deep/*"}, "src/deep/c.ts:2:hit")
	k.gives("grep", builtinArgs{"pattern": "hit", "path": "src", "limit": 1}, "src/b.go:1:hit\n[Cut after 1 results. Raise limit, or narrow the pattern or the path, for the rest.]")
	k.gives("grep", builtinArgs{"pattern": "hit", "path": "src/e.log"}, "src/e.log:1:hit")
	k.gives("grep", builtinArgs{"pattern": "hit", "path": "out"}, "out/d.go:1:hit")
	k.gives("grep", builtinArgs{"pattern": "miss", "path": "src"}, "No matches.")
	k.gives("grep", builtinArgs{"pattern": "far"}, "big:50001:"+strings.Repeat("x", 100)+"far"+strings.Repeat("y", 397)+
		" [from column 599901 of 601003; read gives the whole line]\nbig:50002:far")
	if text := k.result("grep", builtinArgs{"pattern": "filler", "limit": 1e6}).Text(); len(text) > 51_000 || !strings.Contains(text, "at the size limit") {
		t.Errorf("many matches gave %d bytes", len(text))
	}
	k.fails("grep", builtinArgs{"pattern": "("}, "missing closing )")
	k.fails("grep", builtinArgs{"pattern": "a", "path": "gone"}, "gone: ")
	k.fails("grep", builtinArgs{"pattern": "a", "include": "["}, "malformed")

	for pattern, want := range map[string]string{
		"*.go": "a.go", "./**/*.go": "a.go\nsrc/b.go", "src/**": "src/b.go\nsrc/deep/c.ts", "*/*/*": "src/deep/c.ts",
		"{a.go,src/deep/c.ts}": "a.go\nsrc/deep/c.ts", filepath.Join(root, "src", "*"): "src/b.go",
		"*.bin": "No matches.\n[Binary files passed over: 1. Reading a folder lists all its files.]",
	} {
		k.gives("glob", builtinArgs{"pattern": pattern}, want)
	}
	k.gives("glob", builtinArgs{"pattern": "*", "path": "src"}, "src/b.go")
	k.fails("glob", builtinArgs{"pattern": "*", "limit": -1}, "negative")
}

func TestBuiltinIgnoresAsGitDoes(t *testing.T) {
	files := map[string]string{
		".gitignore":   "\ufeff# comment\r\n*.log\r\n!keep.log\n/top\nbuild/\ndoc/*.txt\nall/**\n!all/kept\n**/any/x\n{a,b}\n\\#hash\nspace  \n[0-9]\nm/**/z\n[",
		"d/.gitignore": "!d.log\n/local\nsub/y",
	}
	for name := range strings.FieldsSeq(`a.log keep.log d/keep.log d/d.log d.log top d/top build/keep.log d/build doc/a.txt doc/sub/a.txt d/doc/a.txt
		all/a all/kept any/x d/any/x {a,b} a #hash space 7 77 local d/local d/sub/local d/sub/y sub/y m/z m/n/o/z .hidden excluded`) {
		files[name] = "x"
	}
	k, root := newFilesKit(t, files)
	if err := exec.Command("git", "init", root).Run(); err != nil {
		t.Skip(err)
	}
	k.result("write", builtinArgs{"path": ".git/info/exclude", "content": "excluded"})
	listed, err := exec.Command("git", "-C", root, "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard").Output()
	if err != nil {
		t.Fatal(err)
	}
	got := slices.Sorted(strings.FieldsSeq(k.result("glob", builtinArgs{"pattern": "**"}).Text()))
	if want := strings.Fields(string(listed)); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

// BenchmarkGrep searches the Go source tree, as ripgrep does beside it where it is installed.
func BenchmarkGrep(b *testing.B) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		b.Skip(err)
	}
	root := filepath.Join(strings.TrimSpace(string(goroot)), "src")
	k := newBuiltinKit(b, toolmux.BuiltinOptions{Root: root})
	for _, c := range [][2]string{
		{"literal", `ErrShortBuffer`},
		{"any case", `(?i)deadlineexceedederror`},
		{"alternation", `ErrNoProgress|SetMutexProfileFraction|quux42`},
		{"no prefix", `\w+Handler\(\w+ \*\w+\)`},
		{"no literal", `[A-Z]{5}[a-z]{9}[0-9]{2}\s`},
	} {
		b.Run(c[0], func(b *testing.B) {
			for b.Loop() {
				if r := k.result("grep", builtinArgs{"pattern": c[1], "limit": 1000}); r.IsError() || strings.Contains(r.Text(), "[Cut") {
					b.Fatal(r.Text())
				}
			}
		})
		b.Run(c[0]+" by ripgrep", func(b *testing.B) {
			if _, err := exec.LookPath("rg"); err != nil {
				b.Skip(err)
			}
			for b.Loop() {
				_, _ = exec.Command("rg", "--line-number", c[1], root).Output() // it fails where nothing matches
			}
		})
	}
}

func BenchmarkEdit(b *testing.B) {
	for _, lines := range []int{100, 100_000, 1_000_000} {
		b.Run(fmt.Sprint(lines), func(b *testing.B) {
			k, _ := newFilesKit(b, map[string]string{"file": strings.Repeat("a line of text\r\n", lines)})
			old, next := "line", "word"
			for b.Loop() {
				k.gives("edit", builtinArgs{"path": "file", "oldString": old, "newString": next, "replaceAll": true}, fmt.Sprintf("Edited file. Replacements: %d.", lines))
				old, next = next, old
			}
		})
	}
}
