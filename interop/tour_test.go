package interop

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/toolmux/toolmux/interop/internal/support"
)

const desktopConfig = "testdata/claude_desktop_config.json"

// TestTheGatewayChangesNothing has each client take the steps of
// testdata/tour.json, first at each reference server and then at a gateway in
// front of them all. Results, errors, notifications and questions must be equal.
func TestTheGatewayChangesNothing(t *testing.T) {
	support.Node(t)
	scratch := t.TempDir()
	t.Setenv("INTEROP", support.Dir())
	t.Setenv("SCRATCH", scratch)
	servers := readJSON[struct{ MCPServers map[string]target }](t, desktopConfig).MCPServers
	tour := readJSON[map[string][]step](t, "testdata/tour.json")
	gateways := map[string]func(*testing.T) target{
		"HTTP": func(t *testing.T) target { return target{URL: support.Gateway(t, desktopConfig) + "/mcp"} },
		"stdio": func(t *testing.T) target {
			return target{Command: support.Command(t), Args: []string{"serve", "--stdio", "--cache-dir=", "--config", desktopConfig}}
		},
	}
	for _, c := range []struct {
		name, era string
		visit     client
	}{
		{"TypeScript", oldEra, typeScriptClient(1)},
		{"TypeScript", newEra, typeScriptClient(2)},
		{"Go", oldEra, goClient(oldEra)},
		{"Go", newEra, goClient(newEra)},
	} {
		t.Run(c.name+" "+c.era, func(t *testing.T) {
			empty(t, scratch)
			direct := map[string]visit{}
			for server, steps := range tour {
				direct[server] = c.visit(t, servers[server], steps)
				checkExpectations(t, steps, direct[server])
				expectChanges(direct[server], c.era)
				if c.name == "TypeScript" && c.era == newEra {
					dropExecution(direct[server])
				}
			}
			for transport, start := range gateways {
				t.Run(transport, func(t *testing.T) {
					empty(t, scratch)
					through := c.visit(t, start(t), gatewaySteps(tour))
					if through.Era != c.era {
						t.Errorf("the client and the gateway agreed on %s", through.Era)
					}
					compare(t, tour, direct, through)
				})
			}
		})
	}
}

func readJSON[T any](t *testing.T, path string) (value T) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal([]byte(os.ExpandEnv(string(data))), &value)
	}
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func empty(t *testing.T, dir string) {
	t.Helper()
	os.RemoveAll(dir)
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
}

// checkExpectations makes sure that equal outcomes are not merely equal failures.
func checkExpectations(t *testing.T, steps []step, v visit) {
	t.Helper()
	for i, s := range steps {
		if o := v.Outcomes[i]; o.failed() != s.Fails || len(o.Events) != s.Events {
			t.Errorf("directly, the step %+v gave %+v", s, o)
		}
	}
}

// expectChanges makes the manual's two changes to what a client has seen directly: a tool that must
// run as a task need not, and a new-era client gets no elicitationId, which its era has removed.
func expectChanges(v visit, era string) {
	for _, o := range v.Outcomes {
		tools, _ := o.Result["tools"].([]any)
		for _, tool := range tools {
			if execution, _ := tool.(object)["execution"].(object); execution["taskSupport"] == "required" {
				execution["taskSupport"] = "optional"
			}
		}
		for _, event := range o.Events {
			if era == newEra {
				delete(event, "elicitationId")
			}
		}
	}
}

// dropExecution drops a field that the gateway sends on, and that the TypeScript client strips when it speaks the new era.
func dropExecution(v visit) {
	for _, o := range v.Outcomes {
		tools, _ := o.Result["tools"].([]any)
		for _, tool := range tools {
			delete(tool.(object), "execution")
		}
	}
}

// dropServerName drops the key by which the gateway says that a question is this server's.
func dropServerName(events []object, server string) {
	for _, event := range events {
		if meta, _ := event["_meta"].(object); meta["toolmux/server"] == server {
			delete(meta, "toolmux/server")
			if len(meta) == 0 {
				delete(event, "_meta")
			}
		}
	}
}

// gatewaySteps joins the servers' steps, with tools and prompts under the gateway's names.
func gatewaySteps(tour map[string][]step) (all []step) {
	for _, server := range slices.Sorted(maps.Keys(tour)) {
		for _, s := range recode[[]step](tour[server]) {
			addPrefix(s.Params, server)
			addPrefix(s.Params["ref"], server)
			all = append(all, s)
		}
	}
	return all
}

func addPrefix(named any, server string) {
	if o, ok := named.(object); ok && o["name"] != nil {
		o["name"] = server + "_" + o["name"].(string)
	}
}

// lists gives the field that holds each list's items.
var lists = map[string]string{
	"tools/list": "tools", "prompts/list": "prompts", "resources/list": "resources", "resources/templates/list": "resourceTemplates",
}

func compare(t *testing.T, tour map[string][]step, direct map[string]visit, through visit) {
	rest := through.Outcomes
	for _, server := range slices.Sorted(maps.Keys(tour)) {
		if !strings.Contains(through.Instructions, strings.TrimSpace(direct[server].Instructions)) {
			t.Errorf("the gateway's instructions lack those of %s", server)
		}
		for i, s := range tour[server] {
			want, got := recode[outcome](direct[server].Outcomes[i]), rest[0]
			rest = rest[1:]
			if field := lists[s.Method]; field != "" && !want.failed() && !got.failed() {
				narrow(server, field, want.Result, got.Result)
			}
			dropServerName(got.Events, server)
			if diff := cmp.Diff(want.withoutEnvelope(), got.withoutEnvelope(), cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("%s: %s %v (-directly +through the gateway):\n%s", server, s.Method, s.Params, diff)
			}
		}
	}
}

// narrow leaves one server's items in the gateway's list, and gives the server's own list the gateway's names.
func narrow(server, field string, direct, merged object) {
	own, all := direct[field].([]any), merged[field].([]any)
	isOthers := func(item any) bool { return !strings.HasPrefix(item.(object)["name"].(string), server+"_") }
	if field == "tools" || field == "prompts" {
		for _, item := range own {
			addPrefix(item, server)
		}
	} else {
		isOthers = func(item any) bool {
			return !slices.ContainsFunc(own, func(mine any) bool { return mine.(object)["name"] == item.(object)["name"] })
		}
	}
	merged[field] = slices.DeleteFunc(all, isOthers)
}

// withoutEnvelope drops the fields that the new era adds to every message. The reference servers are of the old one.
func (o outcome) withoutEnvelope() outcome {
	for _, message := range append([]object{o.Result}, o.Events...) {
		for _, field := range []string{"resultType", "ttlMs", "cacheScope"} {
			delete(message, field)
		}
		meta, _ := message["_meta"].(object)
		maps.DeleteFunc(meta, func(key string, _ any) bool { return strings.HasPrefix(key, "io.modelcontextprotocol/") })
		if len(meta) == 0 {
			delete(message, "_meta")
		}
	}
	return o
}
