package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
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
	return newBuiltinKit(t, toolmux.BuiltinOptions{Root: root, Env: map[string]string{"OWN": "own"}, InheritEnv: []string{"BUILTIN_NAMED"}}), root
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
