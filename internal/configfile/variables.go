package configfile

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// reference matches, in turn: an escape; ${kind:name}; ${NAME} or ${env:NAME}, with a default that may
// hold a reference; opencode's {kind:name}; a bare $NAME; and a kind of variable that toolmux lacks.
// Other text, such as a shell's ${1}, is no reference.
var reference = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\$\$\{` +
		`|\$\{(input|file|config|command|caller|header):([^{}-][^{}]*)\}` +
		`|\$\{(?:env:|process\.env\.)?([A-Za-z_][\w()]*|/)(:-(?:[^{}]|\{[^{}]*\})*)?\}` +
		`|\{(env|file):([^{}]+)\}` +
		`|\$([A-Za-z_]\w*)` +
		`|\$\{([A-Za-z]\w+:[A-Za-z_/][^{}]*|\{ *\w+\.[^{}]*\})\}`)
})

// An UnsetError says that a variable has no value here, which is no fault of the file.
type UnsetError struct{ text string }

func (e *UnsetError) Error() string { return e.text }

// Expand replaces the variables in s. What they hold is not expanded again. After
// an error, which names the first variable that is not set, it returns s.
func (f *File) Expand(s string) (string, error) {
	if !strings.ContainsAny(s, "${") {
		return s, nil
	}
	var first error
	out := reference().ReplaceAllStringFunc(s, func(ref string) string {
		value, err := f.valueOf(reference().FindStringSubmatch(ref))
		first = cmp.Or(first, err)
		return value
	})
	if first != nil {
		return s, first
	}
	return out, nil
}

func (f *File) valueOf(match []string) (string, error) {
	ref, kind, name, fallback, bare := match[0], match[1]+match[5], match[2]+match[3]+match[6]+match[7], match[4], match[7] != ""
	switch {
	case ref == "$${":
		return "${", nil
	case match[8] != "":
		return "", fmt.Errorf("toolmux has no variable of the form %s; use ${NAME} or ${file:PATH}, or start it with $$ to pass it on as it is", ref)
	case bare && !f.Dialect.BareVars:
		return ref, nil
	case kind == "config" || kind == "command":
		return "", fmt.Errorf("only an editor can fill in %s; use ${NAME} and set that variable", ref)
	case kind == "caller" || kind == "header" || ref == "${callerDir}":
		if f.SameForAll {
			return "", fmt.Errorf("%s differs by caller, and this section is the same for all", ref)
		}
		return percaller.Variable(ref[len("${") : len(ref)-len("}")]).Mark()
	case kind == "file":
		text, err := f.readText(resolve(f.folder, expandHome(name)))
		return strings.TrimSpace(text), err
	case kind == "input":
		return f.input(name)
	}
	value, ok := f.lookup(name)
	switch {
	case value == "" && fallback != "":
		return f.Expand(fallback[len(":-"):])
	case !ok:
		return "", &UnsetError{"the variable " + name + " is not set"}
	}
	return value, nil
}

// projectVariables are the clients' names for the project's folder.
var projectVariables = []string{"workspaceFolder", "workspaceRoot", "workspacePath", "extensionPath", "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT"}

// lookup returns a variable of the environment, or one that clients define.
func (f *File) lookup(name string) (string, bool) {
	if value, ok := os.LookupEnv(name); ok {
		return value, true
	}
	if slices.Contains(projectVariables, name) {
		dir, err := filepath.Abs(f.Project)
		return dir, err == nil
	}
	switch name {
	case "workspaceFolderBasename":
		dir, err := filepath.Abs(f.Project)
		return filepath.Base(dir), err == nil
	case "userHome", "HOME":
		home, err := os.UserHomeDir()
		return home, err == nil
	case "/", "pathSeparator":
		return string(filepath.Separator), true
	}
	return "", false
}

// input returns what VS Code would prompt for: the variable named as the input is,
// also as a shell can spell it, or else the input's default.
func (f *File) input(id string) (string, error) {
	shell := shellName(id)
	for _, name := range []string{id, shell, strings.ToUpper(shell)} {
		if value, ok := os.LookupEnv(name); ok {
			return value, nil
		}
	}
	if value := f.inputs[id]; value != "" {
		return value, nil
	}
	return "", &UnsetError{"the input " + id + " has no value; set the variable " + strings.ToUpper(shell)}
}

func shellName(id string) string {
	return strings.NewReplacer("-", "_", ".", "_", " ", "_").Replace(id)
}

func inputDefaults(root rawjson.Object) map[string]string {
	defaults := map[string]string{}
	for _, holder := range []rawjson.Object{root, root.Object("mcp")} {
		for _, o := range rawjson.Objects(holder.Get("inputs")) {
			defaults[o.Text("id")] = o.Text("default")
		}
	}
	return defaults
}

// ExpandPath is [File.Expand] for text that may be a path, and so may start with ~ or $HOME.
func (f *File) ExpandPath(s string) (string, error) {
	home, rest := cutHome(s)
	rest, err := f.Expand(rest)
	return home + rest, err
}

func expandHome(s string) string {
	home, rest := cutHome(s)
	return home + rest
}

func cutHome(s string) (home, rest string) {
	for _, prefix := range []string{"~", "$HOME"} {
		if rest, ok := strings.CutPrefix(s, prefix); ok && (rest == "" || rest[0] == '/' || rest[0] == '\\') {
			if home, err := os.UserHomeDir(); err == nil {
				return home, rest
			}
		}
	}
	return "", s
}

// Resolve returns path as seen from the project. It leaves a URL alone, except
// that file: may stand before a relative path.
func (f *File) Resolve(path string) string { return resolve(f.base, path) }

func resolve(dir, path string) string {
	if dir == "" || path == "" || filepath.IsAbs(path) || percaller.StartsWithDir(path) || strings.Contains(path, "://") {
		return path
	}
	if rest, ok := strings.CutPrefix(path, "file:"); ok {
		return "file:" + resolve(dir, expandHome(rest))
	}
	return filepath.Join(dir, path)
}
