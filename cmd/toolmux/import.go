package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/atomicfile"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
)

func (a *app) importCommand() *cobra.Command {
	return a.command(&cobra.Command{
		Use:   "import [FILE...]",
		Short: "Copy servers from other clients' files into toolmux's own",
		Long: `Copy servers from other clients' files into toolmux's own config. With no FILE, it
reads the files in which your clients keep their servers for every project.

A variable stays a variable, so a secret that a file only refers to is not copied.
A server that the config has already is left as it is, and no client's file changes.`,
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		Annotations:       map[string]string{needsNoConfig: "true"},
	}, a.importServers)
}

// An importer gathers the servers that are to be added to one config.
type importer struct {
	*app
	target  string
	have    map[string]toolmux.ServerConfig // in the target, or on their way there
	added   rawjson.Object
	rows    [][]cell
	trouble bool
}

func (a *app) importServers(_ context.Context, sources []string) error {
	if len(a.configs) != 1 {
		return usageError{errors.New("import writes to one config; name it with --config")}
	}
	im := &importer{app: a, target: a.configs[0], have: map[string]toolmux.ServerConfig{}}
	content, err := im.readTarget()
	if err != nil {
		return err
	}
	if len(sources) == 0 {
		sources = configfile.UserFiles()
	}
	if len(sources) == 0 {
		return errors.New("no client has a file of servers in your home folder; name a file after 'toolmux import'")
	}
	for _, source := range sources {
		if err := im.read(source); err != nil {
			im.trouble = true
			a.err.fault(err.Error())
		}
	}
	if len(im.added) > 0 {
		if err := im.write(content); err != nil {
			return fmt.Errorf("%s: %w", im.target, err)
		}
	}
	if len(im.rows) > 0 {
		a.out.printf("%s\n", a.out.table(slices.Insert(im.rows, 0, header("SERVER", "FROM", "RESULT")), 0))
	}
	a.out.printf("%s added to %s\n", count(len(im.added), "server"), oneLine(im.target))
	if len(im.added) > 0 {
		a.out.printf("List their tools with %s, and serve them with %s.\n", clean(cmdline.Hint("tools")), clean(cmdline.Hint("serve")))
	}
	if im.trouble {
		return errReported
	}
	return nil
}

// readTarget returns the content of the config, which need not exist.
func (im *importer) readTarget() ([]byte, error) {
	content, err := os.ReadFile(im.target)
	if errors.Is(err, fs.ErrNotExist) {
		content, err = []byte("{}\n"), nil
	}
	if err != nil {
		return nil, err
	}
	path, err := filepath.Abs(im.target)
	if err != nil {
		return nil, err
	}
	f, err := configfile.Parse(content, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", im.target, err)
	}
	if owner := f.Dialect.Name; owner != "" || filepath.Base(path) == ".mcp.json" {
		return nil, fmt.Errorf("%s is %s's file, and import changes no client's file; the file to read goes without --config", im.target, cmp.Or(owner, "Claude Code"))
	}
	config, err := toolmux.ReadConfig(im.target)
	if err == nil {
		im.have = config.MCPServers
	} else if _, missing := os.Stat(im.target); missing == nil {
		return nil, err
	}
	return content, nil
}

func (im *importer) read(source string) error {
	config, err := toolmux.ReadConfig(source)
	if err != nil {
		return err
	}
	f, err := configfile.Open(source)
	if err != nil {
		return err
	}
	for _, warning := range config.Warnings {
		im.warn(source + ": " + warning)
	}
	entries, rooted := f.Servers()
	if !rooted {
		entries = f.Root
	}
	for _, name := range slices.Sorted(maps.Keys(config.MCPServers)) {
		result := im.add(f, rawjson.Member{Name: name, Value: entries.Get(name)}, config.MCPServers[name])
		im.rows = append(im.rows, []cell{{name, bold}, {cmp.Or(f.Dialect.Name, source), plain}, result})
	}
	return nil
}

// add takes one server, and says what became of it. read is what its entry reads as in its own file.
func (im *importer) add(f *configfile.File, server rawjson.Member, read toolmux.ServerConfig) cell {
	if isGateway(server.Name, &read) {
		return cell{"left out: it is toolmux itself", dim}
	}
	if have, taken := im.have[server.Name]; taken && sameServer(have, read) {
		return cell{"already there", dim}
	} else if taken {
		return cell{"left out: the config has another server of this name", yellow}
	}
	entry, err := f.Portable(server, configfile.Keys(reflect.TypeFor[toolmux.ServerConfig]()))
	if err == nil && !configfile.IsServer(entry.JSON()) {
		err = errors.New(`it has no "command" or "url"`)
	}
	if err != nil {
		return cell{"left out: " + err.Error(), yellow}
	}
	if read.Tools != nil {
		entry = entry.With("tools", filterJSON(read.Tools))
	}
	// What is wrong with an entry may be its filter, so only one that just lacks a value is turned on.
	_, lacksValue := errors.AsType[*configfile.UnsetError](read.Err)
	if read.Err != nil && !lacksValue && !errors.Is(read.Err, fs.ErrNotExist) {
		return cell{"left out: " + read.Err.Error(), yellow}
	}
	result := cell{"added", green}
	if read.Disabled {
		entry, result = entry.With("disabled", json.RawMessage("true")), cell{"added, and disabled as it was", dim}
	} else if read.Err != nil {
		result = cell{"added, but " + read.Err.Error(), yellow}
	}
	im.added, im.have[server.Name] = append(im.added, rawjson.Member{Name: server.Name, Value: entry.JSON()}), read
	return result
}

func filterJSON(filter map[string]bool) json.RawMessage {
	if filter[""] {
		return json.RawMessage("[]")
	}
	data, _ := json.Marshal(filter)
	return data
}

// isGateway reports whether a client's entry is the one by which it reaches toolmux.
func isGateway(name string, server *toolmux.ServerConfig) bool {
	return name == "toolmux" || strings.TrimSuffix(filepath.Base(server.Command), ".exe") == "toolmux" && slices.Contains(server.Args, "serve")
}

// sameServer reports whether two entries are alike. Those that have a fault may spell their variables differently.
func sameServer(a, b toolmux.ServerConfig) bool {
	if a.Err != nil && b.Err != nil || a.Disabled && b.Disabled {
		return true
	}
	for _, server := range []*toolmux.ServerConfig{&a, &b} {
		if server.Tools[""] {
			server.Tools = map[string]bool{"": true}
		}
		if len(server.Env) == 0 {
			server.Env = nil
		}
	}
	return reflect.DeepEqual(a, b)
}

// write adds the servers to the config, and warns of any that then reads as another.
func (im *importer) write(content []byte) error {
	content, err := configfile.AddServers(content, im.added)
	if err != nil {
		return err
	}
	path, _ := filepath.EvalSymlinks(im.target) // a link into someone's dotfiles stays one
	path = cmp.Or(path, im.target)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := atomicfile.Write(path, content, 0o600); err != nil { // a client's file may have had a key written out
		return err
	}
	config, err := toolmux.ReadConfig(im.target)
	if err != nil {
		return err
	}
	for _, m := range im.added {
		before, after := im.have[m.Name], config.MCPServers[m.Name]
		if !sameServer(before, after) {
			im.warn(fmt.Sprintf("server %q reads differently here, such as by a relative path; see %s", m.Name, cmdline.Hint("check")))
		}
	}
	return nil
}
