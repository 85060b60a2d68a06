package configfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/testing/check"
)

func TestAliasesCannotMakeAConfigHuge(t *testing.T) {
	_, err := Parse([]byte("a: &a "+strings.Repeat("x", 100_000)+"\nb: ["+strings.Repeat("*a,", 200)+"]\n"), "a.yaml")
	check.Holds(t, err, "aliases repeat too much")
}

// Any text is read or refused, and a value in quotes comes back as it was written, whatever follows it.
func FuzzEnvFile(f *testing.F) {
	f.Add(`C:\new $HOME #1`, "export B = 'it's' # note\r\n\n# C=1\nD=#x")
	f.Add("two\nlines", "B=\"open\nnot a line")
	path := filepath.Join(f.TempDir(), ".env")
	f.Fuzz(func(t *testing.T, value, rest string) {
		if strings.ContainsAny(value, "\"\r\x00") || !utf8.ValidString(value) || strings.Contains(rest, "KEY") {
			t.Skip("the value can't be quoted, or is set again")
		}
		check.Equal(t, os.WriteFile(path, []byte(`KEY="`+value+"\"\n"+rest), 0o600), nil)
		env, err := new(File).EnvFile(path)
		if err != nil && rest == "" || err == nil && env["KEY"] != value {
			t.Errorf("got %q, %v", env, err)
		}
	})
}

// Importing a server leaves a config that can be read, and that has that server and all that it had.
func FuzzAddServers(f *testing.F) {
	for _, text := range []string{"{}", "// {\n{\"mcpServers\" /* { */ : {\"a\": {\"url\": \"x\"},},}", "\ufeff{\r\n\"a\": {\"command\": \"x\"}}", `{"servers": {}}`, `["toml"]`, `{"mcpServers": {"url": "x"}}`} {
		f.Add([]byte(text))
	}
	servers := func(f *File) rawjson.Object {
		if entries, rooted := f.Servers(); rooted {
			return entries
		}
		return f.Root.Drop(func(m rawjson.Member) bool { return !IsServer(m.Value) })
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		added, err := AddServers(data, rawjson.Object{{Name: "new", Value: []byte(`{"command":"x"}`)}})
		if err != nil {
			return
		}
		before, after := servers(check.Must(Parse(data, ""))(t)), servers(check.Must(Parse(added, ""))(t))
		if len(after) != len(before)+1 || after.Get("new") == nil {
			t.Errorf("got %s", added)
		}
	})
}
