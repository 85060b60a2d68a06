//go:build !race

// Package manual checks the snippets and links of the manual.
package manual

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/toolmux/toolmux"
)

var root, _ = filepath.Abs("../..")

// eachPage calls f with the text of each page of the manual.
func eachPage(t *testing.T, f func(page, text string)) {
	t.Chdir(root)
	top, _ := filepath.Glob("*.md")
	docs, _ := filepath.Glob("docs/*.md")
	if len(top) == 0 || len(docs) == 0 {
		t.Fatal("there are no pages")
	}
	for _, page := range append(top, docs...) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		f(page, strings.ReplaceAll(string(text), "\r\n", "\n"))
	}
}

func eachSnippet(t *testing.T, language string, f func(page string, line int, code string)) {
	fence, found := regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```"), false
	eachPage(t, func(page, text string) {
		for _, m := range fence.FindAllStringSubmatchIndex(text, -1) {
			found = true
			f(page, strings.Count(text[:m[2]], "\n")+1, text[m[2]:m[3]])
		}
	})
	if !found {
		t.Errorf("there are no %s snippets", language)
	}
}

// A Go snippet is a whole program, or statements that have ctx and tk and may return an error.
func TestGoSnippetsCompile(t *testing.T) {
	known := strings.Fields(`context crypto/tls database/sql encoding/json errors fmt log log/slog net/http os strings time
		github.com/modelcontextprotocol/go-sdk/mcp github.com/toolmux/toolmux
		github.com/toolmux/toolmux/a2acompat github.com/toolmux/toolmux/otel`)
	overlay, dir := map[string]string{}, t.TempDir()
	args := []string{"build", "-overlay", filepath.Join(dir, "overlay.json")}
	eachSnippet(t, "go", func(page string, line int, code string) {
		position := fmt.Sprintf("//line %s:%d\n", page, line)
		source := position + strings.Replace(code, "package main", "package snippet", 1)
		if !strings.Contains(code, "package main") {
			source = "func _(ctx context.Context, tk *toolmux.Toolkit) error {\n" + position + code + "return nil\n}\n"
			for _, pkg := range known {
				if regexp.MustCompile(`(?m)^[^/"]*(^|[^\w.])` + path.Base(pkg) + `\.[A-Z]|[({,] ?` + path.Base(pkg) + `\.[A-Z]`).MatchString(source) {
					source = fmt.Sprintf("import %q\n%s", pkg, source)
				}
			}
			source = "package snippet\n" + source
		}
		name := fmt.Sprint("snippet", len(overlay))
		overlay[filepath.Join("internal", name, "snippet.go")] = filepath.Join(dir, name+".go")
		args = append(args, "./internal/"+name)
		if err := os.WriteFile(filepath.Join(dir, name+".go"), []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
	})
	data, _ := json.Marshal(map[string]any{"Replace": overlay})
	if err := os.WriteFile(args[2], data, 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestConfigSnippetsParse(t *testing.T) {
	eachSnippet(t, "jsonc", func(page string, line int, code string) {
		for _, m := range regexp.MustCompile(`\$\{([A-Z_]+)\}`).FindAllStringSubmatch(code, -1) {
			t.Setenv(m[1], m[1]+"-0123456789abcdef")
		}
		config, err := toolmux.ParseConfig([]byte(code))
		if err != nil {
			t.Errorf("%s:%d: %v", page, line, err)
			return
		}
		for name, server := range config.MCPServers {
			if server.Err != nil {
				t.Errorf("%s:%d: %s: %v", page, line, name, server.Err)
			}
		}
	})
	eachSnippet(t, "json", func(page string, line int, code string) {
		for values := json.NewDecoder(strings.NewReader(code)); values.More(); { // a file may be several
			if err := values.Decode(new(any)); err != nil {
				t.Fatalf("%s:%d: %v", page, line, err)
			}
		}
	})
}

func TestLinksLeadSomewhere(t *testing.T) {
	eachPage(t, func(page, text string) {
		for _, m := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), m[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	})
}
