package interop

import (
	"encoding/json"
	"strings"
	"testing"
)

// A limit is something that the fixture can't do in one era, whatever sits in front of it.
type limit struct {
	fault     string // how the suite reports it
	sometimes bool   // the scenario may also pass

	tool  string // the scenario's tool, to call directly
	args  object
	shows func(direct outcome) bool
}

// fixtureLimits holds, by the fixture's era, the scenarios of the other era's suite that fail.
var fixtureLimits = map[string]map[string]limit{
	// These tools send a request of their own, which the new era forbids. The fixture's SDK refuses to.
	newEra: {
		"tools-call-sampling":          refusal("sampling", "test_sampling", object{"prompt": "Hello"}),
		"tools-call-elicitation":       refusal("elicitation", "test_elicitation", object{"message": "Hello"}),
		"elicitation-sep1034-defaults": refusal("elicitation", "test_elicitation_sep1034_defaults", nil),
		"elicitation-sep1330-enums":    refusal("elicitation", "test_elicitation_sep1330_enums", nil),
	},
	oldEra: {
		// The suite wants the question under the key "user_name", which the fixture doesn't send in the old era.
		"input-required-result-basic-elicitation": {
			fault: `missing expected key "user_name"`,
			tool:  "test_input_required_result_elicitation",
			shows: func(o outcome) bool { return len(o.Events) == 1 && !mentions(o.Events, "user_name") },
		},
		// The suite wants a call refused for lack of a capability. An old-era call declares
		// none: the fixture goes by those of the session, which all callers share.
		"server-stateless": {
			fault: "executed 'test_missing_capability'",
			tool:  "test_missing_capability",
			shows: func(o outcome) bool { return mentions(o.Result, "tool executed") },
		},
		// Likewise it asks at once for all that the session offers, though this caller offers only
		// sampling. The scenario passes if the gateway's refusal of the form or of the roots comes late.
		"input-required-result-capability-check": {
			fault:     "the client does not support",
			sometimes: true,
			tool:      "test_input_required_result_capabilities",
			shows:     func(o outcome) bool { return mentions(o.Events, "requestedSchema") && mentions(o.Events, "maxTokens") },
		},
	},
}

func refusal(kind, tool string, args object) limit {
	return limit{fault: "did not request " + kind, tool: tool, args: args, shows: func(o outcome) bool {
		return len(o.Events) == 0 && mentions(o.Result, "cannot be sent while serving a request on protocol version "+newEra)
	}}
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
	direct := goClient(era)(t, fixture, []step{{Method: "tools/call", Params: object{"name": l.tool, "arguments": l.args}}})
	if direct.Era != era || !l.shows(direct.Outcomes[0]) {
		t.Errorf("called directly, the fixture does not show the limit: %+v", direct)
	}
}
