package configfile

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// This file has the lift of each [Dialect] that keeps its servers in a shape of its own.

// liftClaudeProject adds the servers of the project that holds the working folder to the user's own, as Claude Code does.
func liftClaudeProject(f *File) rawjson.Object {
	root, servers := f.Root.Without("projects"), f.Root.Object("mcpServers")
	work, _ := os.Getwd()
	repository := repositoryOf(work)
	for _, project := range f.Root.Object("projects") {
		settings := asObject(project.Value)
		own := settings.Object("mcpServers")
		if !sameFile(project.Name, work) && !sameFile(project.Name, repository) {
			if len(own) > 0 {
				f.warn("the servers of the project %s are left out, since that is not the working folder: %s", project.Name, quotedNames(own))
			}
			continue
		}
		for _, server := range own {
			servers = servers.With(server.Name, server.Value)
			f.pinned = append(f.pinned, server.Name)
		}
		root = root.With("mcpServers", servers.JSON())
		if disabled := settings.Get("disabledMcpServers"); disabled != nil {
			root = root.With("disabledMcpServers", disabled)
		}
	}
	return root
}

// repositoryOf returns the top of the Git repository that dir is in, or "".
func repositoryOf(dir string) string {
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
	}
	return ""
}

func quotedNames(o rawjson.Object) string {
	names := make([]string, len(o))
	for i, m := range o {
		names[i] = strconv.Quote(m.Name)
	}
	return strings.Join(names, ", ")
}

var continueSecret = regexp.MustCompile(`\$\{\{ *secrets\.(\w+) *\}\}`)

// liftContinue turns Continue's list of servers into a map, and its secrets into variables.
func liftContinue(f *File) rawjson.Object {
	root := f.Root
	isOurs := func(rule rawjson.Object) bool { return rule.Get("action") != nil }
	if !slices.ContainsFunc(rawjson.Objects(root.Get("rules")), isOurs) { // Continue's rules are text for its model
		root = root.Without("rules")
	}
	list, err := rawjson.ParseArray(root.Get("mcpServers"))
	if err != nil {
		return root
	}
	var servers rawjson.Object
	for i, item := range list {
		entry := asObject(item)
		name := cmp.Or(entry.Text("name"), entry.Text("uses"), "server"+strconv.Itoa(i+1))
		servers = append(servers, rawjson.Member{Name: name, Value: continueSecret.ReplaceAll(item, []byte("$${$1}"))})
	}
	return root.With("mcpServers", servers.JSON())
}

// liftGoose returns those of Goose's extensions that are MCP servers.
func liftGoose(f *File) rawjson.Object {
	servers, inside := f.Root.Object("mcpServers"), rawjson.Object(nil)
	for _, m := range f.Root.Object("extensions") {
		entry := asObject(m.Value)
		if slices.Contains([]string{"builtin", "platform", "frontend", "inline_python"}, entry.Text("type")) {
			if entry.True("enabled") {
				inside = append(inside, m)
			}
			continue
		}
		if tools, err := rawjson.ParseArray(entry.Get("available_tools")); err == nil && len(tools) == 0 { // that means all
			entry = entry.Without("available_tools")
		}
		for _, key := range []string{"uri", "headers"} {
			if value := entry.Get(key); value != nil {
				entry = entry.With(key, rawjson.MapStrings(value, func(s string) string { return fillGoose(s, entry.Object("envs")) }))
			}
		}
		servers = append(servers, rawjson.Member{Name: m.Name, Value: entry.JSON()})
	}
	if inside != nil {
		f.warn("these extensions run inside Goose, and are left out: %s", quotedNames(inside))
	}
	if !rawjson.IsObject(f.Root.Get("extensions")) {
		return f.Root
	}
	return f.Root.Without("extensions").With("mcpServers", servers.JSON())
}

var gooseVariable = regexp.MustCompile(`\$\{ *[A-Za-z_]\w* *\}|\$[A-Za-z_]\w*`)

// fillGoose fills in the variables that an extension sets for itself, and braces the others.
func fillGoose(s string, envs rawjson.Object) string {
	return gooseVariable.ReplaceAllStringFunc(s, func(ref string) string {
		name := strings.Trim(ref, "${ }")
		if value := envs.Get(name); value != nil {
			return cmp.Or(rawjson.Unquote(value), strings.Trim(string(value), `"`))
		}
		return "${" + name + "}"
	})
}
