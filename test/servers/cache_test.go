package servers

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// A slowServer is a remote server with a cache. It can be kept from answering, as if it were starting.
type slowServer struct {
	t         *testing.T
	config    toolmux.ServerConfig
	dir       string
	toolsFile string
	starting  sync.RWMutex
}

func newSlowServer(t *testing.T, rawTools ...string) *slowServer {
	s := &slowServer{t: t, dir: filepath.Join(t.TempDir(), "cache"), toolsFile: filepath.Join(t.TempDir(), "tools")}
	handler, endSessions := mcptest.Options{Era: mcptest.Old, Only: []string{"grow"}, RawTools: rawTools, ToolsFile: s.toolsFile}.Handler()
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.starting.RLock()
		s.starting.RUnlock() //nolint:staticcheck // it only waits
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(func() {
		endSessions()
		web.Close()
	})
	s.config = toolmux.ServerConfig{URL: web.URL, ProtocolVersion: mcptest.Old}
	return s
}

// hold keeps the server from answering until release is called, or the test ends.
func (s *slowServer) hold() (release func()) {
	s.starting.Lock()
	release = sync.OnceFunc(s.starting.Unlock)
	s.t.Cleanup(release)
	return release
}

func (s *slowServer) load(opts toolmux.LoadOptions) *toolmux.Toolkit {
	opts.CacheDir = s.dir
	return kittest.Load(s.t, kittest.Servers{"s": s.config}, opts)
}

// listsAtOnce returns the tools that a run has while the server does not answer.
func (s *slowServer) listsAtOnce(opts toolmux.LoadOptions) string {
	defer s.hold()()
	opts.Background, opts.LoadWait = true, -1
	tk := s.load(opts)
	defer tk.Close()
	return fmt.Sprint(listed(s.t, connect(s.t, tk, mcptest.New, nil)))
}

func (s *slowServer) files() []string {
	return check.Must(filepath.Glob(filepath.Join(s.dir, "*")))(s.t)
}

func (s *slowServer) add(tool string) {
	write(s.t, s.toolsFile, fmt.Appendf(nil, `{"name":%q,"inputSchema":{"type":"object"}}`, tool))
}

func write(t *testing.T, path string, data []byte) {
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestASecondRunListsAtOnce(t *testing.T) {
	t.Parallel()
	s := newSlowServer(t)
	check.Same(t, s.listsAtOnce(toolmux.LoadOptions{}), "[]")
	s.load(toolmux.LoadOptions{}).Close()

	s.add("new")
	release, told := s.hold(), make(chan bool, 10)
	tk := s.load(toolmux.LoadOptions{})
	session := connect(t, tk, mcptest.Old, &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { told <- true }})
	check.Same(t, session.InitializeResult().Instructions, "Use test well.")
	check.Same(t, listed(t, session), "[s_grow]")
	check.Same(t, check.Must(session.ListPrompts(t.Context(), nil))(t).Prompts[0].Name, "s_greet")
	check.Same(t, check.Must(session.ListResources(t.Context(), nil))(t).Resources[0].URI, "test://readme")

	// This call waits for the start, and then puts something of its caller's into the lists.
	done := make(chan string)
	go func() { done <- kittest.Call(t.Context(), tk, "s_grow", `{"text":"private"}`) }()
	release()
	check.Same(t, <-done, "ok")
	check.Receive(t, told)
	check.Eventually(t, func() bool { return len(listed(t, session)) == 3 })
	tk.Close()
	check.Same(t, s.listsAtOnce(toolmux.LoadOptions{}), "[s_new s_grow]")
}

func TestAServerThatNeverStartsInTimeIsWaitedForOnce(t *testing.T) {
	t.Parallel()
	s := newSlowServer(t)
	s.config.Timeout = time.Hour
	release, opts := s.hold(), toolmux.LoadOptions{Background: true, LoadWait: 10 * time.Millisecond}
	first := s.load(opts)
	check.Same(t, listed(t, connect(t, first, mcptest.New, nil)), "[]")
	time.Sleep(opts.LoadWait)
	first.Close()
	check.Same(t, string(check.Must(os.ReadFile(s.files()[0]))(t)), "10ms")

	// Had it missed an hour, a client would not wait that hour again. It would wait for a longer time.
	write(t, s.files()[0], []byte("1h"))
	opts.LoadWait = time.Hour
	second := s.load(opts)
	check.Same(t, listed(t, connect(t, second, mcptest.New, nil)), "[]")
	second.Close()
	opts.LoadWait = 2 * time.Hour
	time.AfterFunc(50*time.Millisecond, release)
	third := s.load(opts)
	check.Same(t, listed(t, connect(t, third, mcptest.New, nil)), "[s_grow]")
	third.Close()
	check.Same(t, check.Must(filepath.Glob(filepath.Join(s.dir, "*.late")))(t), "[]")
}

func TestRefreshCacheOnlyWrites(t *testing.T) {
	t.Parallel()
	s := newSlowServer(t)
	s.load(toolmux.LoadOptions{}).Close()
	s.add("new")
	tk := s.load(toolmux.LoadOptions{RefreshCache: true})
	check.Same(t, kittest.Names(tk.Tools()), "[s_new s_grow]")
	tk.Close()
	check.Same(t, s.listsAtOnce(toolmux.LoadOptions{}), "[s_new s_grow]")
}

func TestCachedToolsKeepTheirBytesAndNoSecret(t *testing.T) {
	t.Parallel()
	s := newSlowServer(t, `{"name":"a","description":"<b> & sk-0123456789","inputSchema":{"type":"object","maximum":1.50}}`)
	s.config.Headers = map[string]string{"X-Key": "sk-0123456789"}
	first := s.load(toolmux.LoadOptions{})
	before := first.Tools()[0].Info()
	first.Close()
	file := s.files()[0]
	if data := check.Must(os.ReadFile(file))(t); bytes.Contains(data, []byte("0123456789")) {
		t.Errorf("the cache holds the key: %s", data)
	}
	for path, mode := range map[string]string{s.dir: "drwx------", file: "-rw-------"} {
		if runtime.GOOS != "windows" {
			check.Same(t, check.Must(os.Stat(path))(t).Mode(), mode)
		}
	}
	s.hold()
	after := s.load(toolmux.LoadOptions{}).Tools()[0].Info()
	check.Same(t, after.Description+string(after.InputSchema), before.Description+string(before.InputSchema))

	s = newSlowServer(t, `{"name":"a","description":"the PIN is 4711x"}`)
	s.config.Headers = map[string]string{"X-Key": "4711x"}
	s.load(toolmux.LoadOptions{}).Close()
	check.Same(t, s.files(), "[]")
}

func TestWhatMissesTheCache(t *testing.T) {
	t.Parallel()
	s := newSlowServer(t)
	s.load(toolmux.LoadOptions{}).Close()
	file := s.files()[0]
	whole := check.Must(os.ReadFile(file))(t)
	for _, damaged := range []string{"", "null", string(whole[:len(whole)/2]), strings.Replace(string(whole), "grow", "gruw", 1), strings.Replace(string(whole), `"version":1`, `"version":2`, 1)} {
		write(t, file, []byte(damaged))
		check.Same(t, s.listsAtOnce(toolmux.LoadOptions{}), "[]")
	}
	s.load(toolmux.LoadOptions{}).Close()
	check.Same(t, s.listsAtOnce(toolmux.LoadOptions{}), "[s_grow]")

	lock := filepath.Join(t.TempDir(), "lock")
	write(t, lock, []byte(`{"version":1,"servers":{"s":{"tools":[{"name":"locked"}]}}}`))
	check.Same(t, s.listsAtOnce(toolmux.LoadOptions{LockFile: lock}), "[s_locked]")
	s.config.Headers = map[string]string{"X-Team": "other"}
	check.Same(t, s.listsAtOnce(toolmux.LoadOptions{}), "[]")
}

func TestNoCallersListsAreCached(t *testing.T) {
	t.Parallel()
	ann := toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "ann", Tools: []string{"*"}})
	s := newSlowServer(t)
	s.config.ForCaller = func(_ context.Context, _ toolmux.Caller, c toolmux.ServerConfig) (toolmux.ServerConfig, error) {
		return c, nil
	}
	tk := s.load(toolmux.LoadOptions{})
	check.Same(t, kittest.Names(tk.ToolsFor(ann)), "[s_grow]")
	tk.Close()
	check.Same(t, s.files(), "[]")

	servers, opts := kittest.Servers{"s": kittest.Stdio(mcptest.Options{})}, toolmux.LoadOptions{CacheDir: s.dir}
	tk = kittest.Load(t, servers, opts)
	check.Same(t, kittest.Call(ann, tk, "s_grow", `{"text":"private"}`), "ok")
	check.Eventually(t, func() bool { return kittest.Call(ann, tk, "s_private", `{}`) == "private" })
	tk.Close()
	if data := check.Must(os.ReadFile(s.files()[0]))(t); bytes.Contains(data, []byte("private")) {
		t.Errorf("the cache holds a caller's tool: %s", data)
	}
}

func TestOldCacheFilesArePruned(t *testing.T) {
	t.Parallel()
	s := newSlowServer(t)
	s.load(toolmux.LoadOptions{}).Close()
	old, foreign := s.files()[0], filepath.Join(s.dir, "notes.json")
	write(t, foreign, nil)
	for _, path := range s.files() {
		check.Same(t, os.Chtimes(path, time.Time{}, time.Now().AddDate(0, -2, 0)), "<nil>")
	}
	s.config.Timeout = time.Minute
	s.load(toolmux.LoadOptions{}).Close()
	if files := fmt.Sprint(s.files()); strings.Contains(files, old) || !strings.Contains(files, foreign) || len(s.files()) != 2 {
		t.Errorf("the folder has %s", files)
	}
}
