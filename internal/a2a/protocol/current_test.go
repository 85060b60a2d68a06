package protocol_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/testing/check"
)

// FuzzCurrentAgreesWithTheSDK reads an event both ways, and has the SDK read what we write of it.
func FuzzCurrentAgreesWithTheSDK(f *testing.F) {
	const parts = `"parts":[{"text":""},{"text":"<\n\u2028é"},{"raw":"cG5n","mediaType":"image/png","filename":"a"},{"raw":""},{"data":{"n":1.5}},{"data":false},{"url":"x","metadata":{"k":[1]}},null]`
	for _, seed := range []string{
		`{"message":{"messageId":"m","role":"ROLE_USER",` + parts + `}}`,
		`{"task":{"id":"t","status":{"state":"TASK_STATE_WORKING","timestamp":"2026-01-02T03:04:05.678Z","message":{` + parts + `}},"history":[{` + parts + `}]}}`,
		`{"artifactUpdate":{"append":true,"artifact":{"artifactId":"a",` + parts + `}}}`,
		`{"statusUpdate":{"taskId":"t","status":{"state":"odd"}},"unknown":1}`,
		`{"message":{"parts":[{}]}}`, `{"message":{"parts":[{"text":"a","url":"b"}]}}`, `{"message":{"parts":[{"raw":"!"}]}}`,
		`{"message":{},"task":{}}`, `{}`, `[]`, `{`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var ours, theirs a2a.StreamResponse
		err, wantErr := protocol.Current.Unmarshal(data, &ours), json.Unmarshal(data, &theirs)
		if (err == nil) != (wantErr == nil) {
			t.Fatalf("got %v, and the SDK %v", err, wantErr)
		}
		if err != nil {
			return
		}
		written := check.Must(protocol.Current.Marshal(&ours))(t)
		if got, want := decoded(t, written), decoded(t, check.Must(json.Marshal(theirs))(t)); !reflect.DeepEqual(got, want) {
			t.Errorf("got %v\nwant %v", got, want)
		}
	})
}

// decoded reads JSON in which missing parts may be null, as the SDK writes them, or an empty list.
func decoded(t *testing.T, data []byte) (v any) {
	if err := json.Unmarshal([]byte(strings.ReplaceAll(string(data), `"parts":null`, `"parts":[]`)), &v); err != nil {
		t.Fatal(err)
	}
	return v
}
