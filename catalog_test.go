package toolmux_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// loadOrigins returns each exposed name by "server/tool", with # for a hash.
func loadOrigins(tk *toolmux.Toolkit) map[string]string {
	named := map[string]string{}
	for _, tool := range tk.Tools() {
		info := tool.Info()
		named[info.Server+"/"+info.OriginalName] = regexp.MustCompile(`_[0-9a-f]{8}$`).ReplaceAllString(info.Name, "#")
	}
	return named
}

func TestMCPNames(t *testing.T) {
	t.Parallel()
	offering := func(prefix *string, tools ...string) toolmux.ServerConfig {
		return toolmux.ServerConfig{Prefix: prefix, URL: mcptest.Options{Only: []string{}, Extra: tools}.Serve(t)}
	}
	long := strings.Repeat("x", 70)
	tk := kittest.Load(t, kittest.Servers{
		"a":         offering(nil, "b_c", "b_d", "x.y", "x_y", long),
		"a_b":       offering(nil, "c"),
		"1 my/srv":  offering(nil, "t"),
		"bare1":     offering(new(""), "t", "a_t", "7up"),
		"bare2":     offering(new(""), "t"),
		"long name": offering(new("p"), "t"),
	}, toolmux.LoadOptions{})
	want := map[string]string{
		"a/b_c": "a_b_c#", "a/b_d": "a_b_d#", "a_b/c": "a_b_c", "a/x.y": "a_x_y#", "a/x_y": "a_x_y", "a/" + long: "a_" + long[:53] + "#",
		"1 my/srv/t": "_1_my_srv_t", "bare1/t": "t", "bare2/t": "t#", "bare1/a_t": "a_t#", "bare1/7up": "_7up", "long name/t": "p_t",
	}
	if got := loadOrigins(tk); !maps.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	for _, tool := range tk.Tools() {
		if got := kittest.Call(t.Context(), tk, tool.Info().Name, `{}`); got != tool.Info().OriginalName {
			t.Errorf("%s ran %s", tool.Info().Name, got)
		}
	}
}

// Two servers with one prefix get the same names whichever answers first, also in the background.
func TestMCPNamesIgnoreWhoAnswersFirst(t *testing.T) {
	t.Parallel()
	for _, slow := range []string{"first", "second"} {
		for _, background := range []bool{false, true} {
			servers := kittest.Servers{}
			for _, name := range []string{"first", "second"} {
				o := mcptest.Options{Only: []string{"echo"}}
				if name == slow {
					o.StartDelay = 150 * time.Millisecond
				}
				servers[name] = toolmux.ServerConfig{Command: mcptest.Command(), Args: o.Args(), Prefix: new("")}
			}
			tk := kittest.Load(t, servers, toolmux.LoadOptions{Background: background})
			check.Eventually(t, func() bool { return len(tk.Tools()) == 2 })
			if got := fmt.Sprint(loadOrigins(tk)); got != "map[first/echo:echo second/echo:echo#]" {
				t.Errorf("with %s slow, background %v: %s", slow, background, got)
			}
		}
	}
}

func TestMCPNamesSurviveALateServer(t *testing.T) {
	t.Parallel()
	needs := filepath.Join(t.TempDir(), "needed")
	late, early := kittest.Stdio(mcptest.Options{Only: []string{"echo"}, Needs: needs}), kittest.Stdio(mcptest.Options{Only: []string{"echo"}})
	late.Prefix, early.Prefix = new(""), new("")
	tk := kittest.Load(t, kittest.Servers{"a": late, "b": early}, toolmux.LoadOptions{Retry: true})
	check.Holds(t, loadOrigins(tk), "map[b/echo:echo]")
	_ = os.WriteFile(needs, nil, 0o600)
	check.Eventually(t, func() bool { return len(tk.Tools()) == 2 })
	check.Holds(t, loadOrigins(tk), "map[a/echo:echo# b/echo:echo]")
}

func TestMCPNamesLoseNoTool(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string {
		var b strings.Builder
		for range 1 + random.IntN(3) {
			b.WriteString([]string{"a", "_", ".", "é", "1", strings.Repeat("z", 40)}[random.IntN(6)])
		}
		return b.String()
	}
	servers, total := kittest.Servers{}, 0
	for range 15 {
		var tools []string
		for range 30 {
			tools = append(tools, fmt.Sprintf(`{"name":%q}`, word()))
		}
		if name := word(); servers[name].URL == "" {
			tools = slices.Compact(slices.Sorted(slices.Values(tools)))
			servers[name], total = toolmux.ServerConfig{URL: mcptest.Options{Only: []string{"pid"}, RawTools: tools}.Serve(t)}, total+len(tools)+1
		}
	}
	source, err := toolmux.LoadMCP(t.Context(), servers, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	names := kittest.Names(source.Tools())
	if unique := slices.Compact(slices.Sorted(slices.Values(names))); len(unique) != total {
		t.Errorf("%d names for %d tools", len(unique), total)
	}
	valid := regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,63}$`)
	if i := slices.IndexFunc(names, func(name string) bool { return !valid.MatchString(name) }); i >= 0 {
		t.Errorf("invalid name %q", names[i])
	}
}
