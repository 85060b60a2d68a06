package servers

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

type skillParams struct {
	mcp.ParamsBase
	URI    string `json:"uri,omitempty"`
	Cursor string `json:"cursor,omitempty"`
}

// skillResult is the result of both of the extension's methods.
type skillResult[Entry any] struct {
	mcp.ResultBase
	Skills     []Entry `json:"skills,omitempty"`
	Skill      Entry   `json:"skill,omitempty"`
	NextCursor string  `json:"nextCursor,omitempty"`
	CacheScope string  `json:"cacheScope,omitempty"`
}

type skillEntry struct {
	URI         string          `json:"uri"`
	FrontMatter json.RawMessage `json:"frontmatter"`
	Resources   []struct {
		URI    string `json:"uri"`
		Digest string `json:"digest"`
		Size   int    `json:"size"`
	} `json:"resources"`
}

// A skillHost is the official client, with what the extension asks of a host.
type skillHost struct {
	*mcp.ClientSession
	t *testing.T
}

func newSkillHost(t *testing.T, url, era string) skillHost {
	client := mcp.NewClient(&mcp.Implementation{Name: "c"}, nil)
	for _, method := range []string{"skills/list", "skills/get"} {
		check.Same(t, mcp.AddSendingCustomMethod[*skillParams, *skillResult[skillEntry]](client, method), "<nil>")
	}
	session := check.Must(client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url}, &mcp.ClientSessionOptions{ProtocolVersion: era}))(t)
	t.Cleanup(func() { session.Close() })
	return skillHost{session, t}
}

func (h skillHost) send(method, uri string) (*skillResult[skillEntry], error) {
	return mcp.CallCustomMethod[*skillParams, *skillResult[skillEntry]](h.t.Context(), h.ClientSession, method, &skillParams{URI: uri})
}

// list returns the URIs of the skills, and checks that each loads as it is listed.
func (h skillHost) list() (uris []string) {
	for _, entry := range check.Must(h.send("skills/list", ""))(h.t).Skills {
		check.Same(h.t, h.load(entry.URI), fmt.Sprint(entry))
		uris = append(uris, entry.URI)
	}
	return uris
}

// load returns a skill's entry, and checks each of its files against that.
func (h skillHost) load(uri string) skillEntry {
	entry := check.Must(h.send("skills/get", uri))(h.t).Skill
	check.Same(h.t, entry.URI+" "+entry.Resources[0].URI, uri+" "+uri)
	for _, file := range entry.Resources {
		content := check.Must(h.ReadResource(h.t.Context(), &mcp.ReadResourceParams{URI: file.URI}))(h.t).Contents[0]
		data := append(content.Blob, content.Text...)
		check.Same(h.t, fmt.Sprintf("%s sha256:%x %d", content.URI, sha256.Sum256(data), len(data)), fmt.Sprint(file.URI, " ", file.Digest, " ", file.Size))
		check.Holds(h.t, file.URI, strings.TrimSuffix(uri, "SKILL.md"))
	}
	return entry
}

// lacks checks that a URI leads to neither a skill nor a file.
func (h skillHost) lacks(uri string) {
	h.t.Helper()
	_, err := h.send("skills/get", uri)
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); !ok || refusal.Code != jsonrpc.CodeInvalidParams {
		h.t.Errorf("skills/get of %s: got %v, want invalid params", uri, err)
	}
	if _, err := h.ReadResource(h.t.Context(), &mcp.ReadResourceParams{URI: uri}); err == nil {
		h.t.Errorf("%s was read", uri)
	}
}

func skillFile(name, body string) *fstest.MapFile {
	return &fstest.MapFile{Data: fmt.Appendf(nil, "---\r\nname: %s\r\ndescription: Helps.\r\nmetadata: {since: 2020-01-02}\r\n---\r\n%s", name, body)}
}

// serveSkills returns the URL of a gateway with skills of its own. A request's query gives its caller's patterns.
func serveSkills(t *testing.T, files fstest.MapFS, config *toolmux.Config) string {
	tk := kittest.Open(t, toolmux.Options{Config: config, Skills: check.Must(toolmux.LoadSkills(toolmux.SkillOptions{FS: files}))(t)})
	auth := func(r *http.Request) (toolmux.Caller, error) {
		if patterns := r.URL.Query()["may"]; patterns != nil {
			return toolmux.Caller{Name: "guest", Tools: patterns}, nil
		}
		return toolmux.Caller{Name: "admin", Tools: []string{"*"}}, nil
	}
	return check.Must(tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{Auth: auth}))(t).URL() + "/mcp"
}

func TestOwnSkillsOverMCP(t *testing.T) {
	t.Parallel()
	url := serveSkills(t, fstest.MapFS{
		"notes/SKILL.md":          skillFile("notes", "Write <b>é</b>."),
		"notes/a b/50%.txt":       {Data: []byte("\ufeffhalf\r\n\x00")},
		"notes/logo.png":          {Data: []byte("\x89PNG\xff")},
		"notes/.env":              {Data: []byte("KEY=1")},
		"ops/team/notes/skill.md": skillFile("notes", "Others."),
		"toolmux/SKILL.md":        skillFile("toolmux", ""),
		"loose/SKILL.md":          {Data: []byte("---\nname: loose\ndescription: Use when: asked\n---\n")},
	}, nil)
	for _, era := range []string{mcptest.Old, mcptest.New} {
		host := newSkillHost(t, url, era)
		if offers := host.InitializeResult().Capabilities; offers.Extensions[wire.Skills] == nil || offers.Resources == nil {
			t.Errorf("%s: the capabilities are %+v", era, offers)
		}
		check.Same(t, host.list(), "[skill://notes/SKILL.md skill://_/team:notes/notes/SKILL.md skill://_/toolmux/toolmux/SKILL.md]")
		notes := host.load("skill://notes/SKILL.md")
		check.Same(t, string(notes.FrontMatter), `{"description":"Helps.","metadata":{"since":"2020-01-02"},"name":"notes"}`)
		check.Same(t, fmt.Sprint(len(notes.Resources), " ", notes.Resources[1].URI), "3 skill://notes/a%20b/50%25.txt")
		for _, path := range []string{"notes/.env", "notes/../toolmux/SKILL.md", "notes/%2e%2e/toolmux/SKILL.md", "notes/%zz", "notes/", "notes", "none/SKILL.md", "loose/SKILL.md", ""} {
			host.lacks("skill://" + path)
		}
		_, err := host.send("skills/get", "skill://loose/SKILL.md")
		check.Holds(t, err, "only by the skill tool", "not valid YAML")
	}
	check.Same(t, check.Must(newSkillHost(t, url, mcptest.New).send("skills/list", ""))(t).CacheScope, "private")
}

func TestASkillThatIsEditedIsDescribedAsItIs(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	check.Same(t, os.CopyFS(dir, fstest.MapFS{"a/SKILL.md": skillFile("a", "One.")}), "<nil>")
	tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{Skills: []string{dir}}})
	host := newSkillHost(t, check.Must(tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{}))(t).URL()+"/mcp", mcptest.New)
	check.Same(t, len(host.load("skill://a/SKILL.md").Resources), "1")
	for _, name := range []string{"SKILL.md", "more.md"} {
		check.Same(t, os.WriteFile(filepath.Join(dir, "a", name), skillFile("a", "Two.").Data, 0o600), "<nil>")
	}
	check.Same(t, len(host.load("skill://a/SKILL.md").Resources), "2")
}

// skillServer serves a skill under each URI, one a page, after an entry that no client could read.
func skillServer(t *testing.T, body string, uris ...string) toolmux.ServerConfig {
	offers := &mcp.ServerCapabilities{}
	offers.AddExtension(wire.Skills, nil)
	server := mcp.NewServer(&mcp.Implementation{Name: "s"}, &mcp.ServerOptions{Capabilities: offers})
	entries, next := map[string]any{"": map[string]any{"uri": 7}}, map[string]string{}
	previous := ""
	for _, uri := range uris {
		server.AddResource(&mcp.Resource{Name: "notes", URI: uri}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
			return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: body}}}, nil
		})
		entries[uri] = json.RawMessage(fmt.Sprintf(`{"uri":%q,"frontmatter":{"name":"notes","description":%q},"resources":[{"uri":%[1]q,"digest":"sha256:%[3]x","size":%d}]}`,
			uri, body, sha256.Sum256([]byte(body)), len(body)))
		next[previous], previous = uri, uri
	}
	answer := func(_ context.Context, _ *mcp.ServerSession, p *skillParams) (*skillResult[any], error) {
		switch {
		case uris == nil:
			return nil, errors.New("out of order")
		case p == nil:
			p = &skillParams{}
		case entries[p.URI] == nil:
			return nil, mcp.ResourceNotFoundError(p.URI)
		case p.URI != "":
			return &skillResult[any]{Skill: entries[p.URI], CacheScope: "public"}, nil
		}
		return &skillResult[any]{Skills: []any{entries[p.Cursor]}, NextCursor: next[p.Cursor]}, nil
	}
	check.Same(t, errors.Join(mcp.AddReceivingCustomMethod(server, "skills/list", answer), mcp.AddReceivingCustomMethod(server, "skills/get", answer)), "<nil>")
	return toolmux.ServerConfig{Server: server}
}

func TestServersSkillsArePassedOn(t *testing.T) {
	t.Parallel()
	const notes = "skill://notes/SKILL.md"
	url := serveSkills(t, fstest.MapFS{"notes/SKILL.md": skillFile("notes", "Ours.")}, &toolmux.Config{
		MCPServers: kittest.Servers{
			"a":      skillServer(t, "A's.", notes, "git://repo/notes/SKILL.md"),
			"b c":    skillServer(t, "B's.", notes, "skill://only/notes/SKILL.md"),
			"broken": skillServer(t, ""),
			"plain":  {Server: mcptest.Options{}.Server()},
		},
		MCPServer: &toolmux.MCPServeConfig{Endpoints: map[string]toolmux.EndpointConfig{"some": {Tools: []string{"b c/*"}}, "ours": {Tools: []string{"skill"}}}},
	})
	const ofA, ofB = "skill://toolmux/a/notes/SKILL.md toolmux:a:git://repo/notes/SKILL.md", "skill://toolmux/b+c/notes/SKILL.md skill://toolmux/b+c/only/notes/SKILL.md"
	for _, era := range []string{mcptest.Old, mcptest.New} {
		host := newSkillHost(t, url, era)
		check.Same(t, host.list(), "["+notes+" "+ofA+" "+ofB+"]")
		check.Holds(t, string(host.load(notes).FrontMatter), "Helps.")
		check.Holds(t, string(host.load("skill://only/notes/SKILL.md").FrontMatter), "B's.") // as its server's instructions would name it
		check.Same(t, check.Must(host.send("skills/get", "skill://toolmux/a/notes/SKILL.md"))(t).CacheScope, "private")
		for _, resource := range check.Must(host.ListResources(t.Context(), nil))(t).Resources {
			if resource.URI == notes {
				t.Error("a server's resource is listed under the URI of our skill")
			}
		}

		for path, want := range map[string]string{
			"?may=a/*": ofA, "?may=skill": notes, "?may=plain/*": "", "/some": ofB, "/ours": notes, "/some?may=a/*": "",
			"/a": notes + " git://repo/notes/SKILL.md",
		} {
			narrow := newSkillHost(t, url+path, era)
			check.Same(t, narrow.list(), "["+want+"]")
			if want != ofB {
				narrow.lacks("skill://toolmux/b+c/notes/SKILL.md")
			}
			if want == "" {
				narrow.lacks(notes)
			}
		}

		outer := serveSkills(t, fstest.MapFS{}, &toolmux.Config{MCPServers: kittest.Servers{"in": {URL: url + "?may=skill&may=b+c/*", ProtocolVersion: era}}})
		check.Holds(t, newSkillHost(t, outer, mcptest.New).list(), "skill://toolmux/in/notes/SKILL.md skill://toolmux/in/toolmux/b+c/notes/SKILL.md")
	}
}

func TestResourcesAreNoWayRoundTheSkillToolsRules(t *testing.T) {
	t.Parallel()
	files := fstest.MapFS{"deploy/SKILL.md": skillFile("deploy", ""), "notes/SKILL.md": skillFile("notes", "")}
	for config, want := range map[string]string{
		`{"rules": [{"tools": ["skill"], "arguments": {"name": ["deploy"]}, "action": "deny"}]}`: "[skill://notes/SKILL.md]",
		`{"rules": [{"tools": ["*"], "callers": ["admin"], "action": "ask"}]}`:                   "[]",
		`{"overrides": {"skill": {"arguments": {"name": {"fixed": "notes"}}}}}`:                  "[]",
	} {
		host := newSkillHost(t, serveSkills(t, files, check.Must(toolmux.ParseConfig([]byte(config)))(t)), mcptest.New)
		check.Same(t, host.list(), want)
		host.lacks("skill://deploy/SKILL.md")
	}
}
