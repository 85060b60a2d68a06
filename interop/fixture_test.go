package interop

import (
	"encoding/json"
	"strings"
	"testing"
)

// A limit is something that the fixture can't do in one era, whatever sits in front of it.
type limit struct {
	fault string // how the suite reports it
	call  object // a direct call of the scenario's tool
	shows func(direct outcome) bool
}

// fixtureLimits holds, by the fixture's era, the scenarios of the other era's suite that fail.
var fixtureLimits = map[string]map[string]limit{
	// These tools send a request of their own, which the new era forbids. The fixture's SDK refuses to.
	newEra: {
		"tools-call-sampling": {
			"did not request sampling", object{"name": "test_sampling", "arguments": object{"prompt": "Hello"}}, refusesToAsk,
		},
		"tools-call-elicitation": {
			"did not request elicitation", object{"name": "test_elicitation", "arguments": object{"message": "Hello"}}, refusesToAsk,
		},
		"elicitation-sep1034-defaults": {"did not request elicitation", object{"name": "test_elicitation_sep1034_defaults"}, refusesToAsk},
		"elicitation-sep1330-enums":    {"did not request elicitation", object{"name": "test_elicitation_sep1330_enums"}, refusesToAsk},
	},
	oldEra: {
		// The suite wants the question under the key "user_name", which the fixture doesn't send in the old era.
		"input-required-result-basic-elicitation": {
			`missing expected key "user_name"`, object{"name": "test_input_required_result_elicitation"},
			func(o outcome) bool { return len(o.Events) == 1 && !mentions(o.Events, "user_name") },
		},
		// The suite wants a call refused for lack of a capability. An old-era call declares
		// none: the fixture goes by those of the session, which all callers share.
		"server-stateless": {
			"executed 'test_missing_capability'", object{"name": "test_missing_capability"},
			func(o outcome) bool { return mentions(o.Result, "tool executed") },
		},
	},
}

func refusesToAsk(o outcome) bool {
	return o.failed() && len(o.Events) == 0 && mentions(o.Result, "cannot be sent while serving a request on protocol version "+newEra)
}

func mentions(value any, text string) bool {
	data, _ := json.Marshal(value)
	return strings.Contains(string(data), text)
}

// show checks that a scenario failed for this limit alone, and that the fixture has it with no gateway.
func (l limit) show(t *testing.T, fixture target, era, faults string) {
	for fault := range strings.Lines(faults) {
		if !strings.Contains(fault, l.fault) && !strings.Contains(fault, "Not testable") {
			t.Errorf("a fault besides the expected one: %s", fault)
		}
	}
	direct := goClient(era)(t, fixture, []step{{Method: "tools/call", Params: l.call}})
	if direct.Era != era || !l.shows(direct.Outcomes[0]) {
		t.Errorf("called directly, the fixture does not show the limit: %+v", direct)
	}
}
