// Package a2acompat adds A2A 0.3, which many deployed agents still speak, to a toolkit:
//
//	tk, err := toolmux.New(ctx, toolmux.Options{Config: config, A2ACompat: a2acompat.V03})
//
// The toolkit's agent then answers clients of 0.3 and 1.0 at one URL, and its remote agents may
// speak either. Version 0.3 is spoken over JSON-RPC.
//
// This is a package of its own because the SDK's code for 0.3 links gRPC, which adds about 5 MB to a program.
package a2acompat

import (
	"encoding/json"
	"errors"
	"fmt"

	legacy "github.com/a2aproject/a2a-go/a2a"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// V03 is A2A 0.3, for [toolmux.Options.A2ACompat].
var V03 toolmux.A2AVersion = v03{}

type v03 struct{}

func (v03) Number() a2a.ProtocolVersion { return a2av0.Version }

// methods has no row for ListTasks, which came with 1.0.
var methods = map[string]string{
	protocol.SendMessage:          "message/send",
	protocol.SendStreamingMessage: "message/stream",
	protocol.GetTask:              "tasks/get",
	protocol.CancelTask:           "tasks/cancel",
	"SubscribeToTask":             "tasks/resubscribe",
	"GetExtendedAgentCard":        "agent/getAuthenticatedExtendedCard",

	"CreateTaskPushNotificationConfig": "tasks/pushNotificationConfig/set",
	"GetTaskPushNotificationConfig":    "tasks/pushNotificationConfig/get",
	"ListTaskPushNotificationConfigs":  "tasks/pushNotificationConfig/list",
	"DeleteTaskPushNotificationConfig": "tasks/pushNotificationConfig/delete",
}

func (v03) Method(name string) string { return methods[name] }

func (v03) Marshal(v any) ([]byte, error) {
	switch v := v.(type) {
	case *a2a.SendMessageRequest:
		return json.Marshal(a2av0.FromV1SendMessageRequest(v))
	case *a2a.GetTaskRequest:
		return json.Marshal(a2av0.FromV1GetTaskRequest(v))
	case *a2a.CancelTaskRequest:
		return json.Marshal(a2av0.FromV1CancelTaskRequest(v))
	case *a2a.Task:
		return json.Marshal(a2av0.FromV1Task(v))
	case *a2a.AgentCard:
		return marshalCard(v)
	case *a2a.StreamResponse:
		event, err := a2av0.FromV1Event(v.Event)
		if err != nil {
			return nil, err
		}
		return json.Marshal(event)
	}
	return nil, fmt.Errorf("A2A 0.3 has no %T", v)
}

func (v03) Unmarshal(data []byte, v any) error {
	switch v := v.(type) {
	case *a2a.GetTaskRequest, *a2a.CancelTaskRequest, *a2a.SubscribeToTaskRequest: // these are the same in both versions
		return protocol.Current.Unmarshal(data, v)
	case *a2a.SendMessageRequest:
		return convert(data, v, func(params *legacy.MessageSendParams) (*a2a.SendMessageRequest, error) {
			if params.Message == nil {
				return nil, errors.New("a message is required")
			}
			return a2av0.ToV1SendMessageRequest(params)
		})
	case *a2a.Task:
		return convert(data, v, a2av0.ToV1Task)
	case *a2a.StreamResponse:
		event, err := legacy.UnmarshalEventJSON(data)
		if err == nil {
			v.Event, err = a2av0.ToV1Event(event)
		}
		return err
	}
	return fmt.Errorf("A2A 0.3 has no %T", v)
}

// convert reads data as a value of 0.3, and stores its counterpart in into.
func convert[Old, New any](data []byte, into *New, toNew func(*Old) (*New, error)) error {
	var old Old
	if err := json.Unmarshal(data, &old); err != nil {
		return err
	}
	converted, err := toNew(&old)
	if err == nil {
		*into = *converted
	}
	return err
}

// marshalCard returns a card that clients of both versions can read, since many of 1.0 ask for
// the card without naming their version. The SDK's own combined card has the security schemes
// of 0.3 alone, for which its client of 1.0 refuses the whole card.
func marshalCard(card *a2a.AgentCard) ([]byte, error) {
	data, err := protocol.Current.Marshal(card)
	if err != nil {
		return nil, err
	}
	both, _ := rawjson.ParseObject(data)
	both = both.With("protocolVersion", rawjson.Quote("0.3.0")).
		With("url", rawjson.Quote(card.SupportedInterfaces[0].URL)).
		With("preferredTransport", rawjson.Quote(string(a2a.TransportProtocolJSONRPC)))
	if card.Capabilities.ExtendedAgentCard {
		both = both.With("supportsAuthenticatedExtendedCard", json.RawMessage("true"))
	}
	schemes := both.Object("securitySchemes")
	var security []json.RawMessage // any one of the schemes will do
	for i, member := range schemes {
		scheme := schemes.Object(member.Name)
		switch s := card.SecuritySchemes[a2a.SecuritySchemeName(member.Name)].(type) {
		case a2a.HTTPAuthSecurityScheme:
			scheme = scheme.With("type", rawjson.Quote("http")).With("scheme", rawjson.Quote(s.Scheme))
		case a2a.OpenIDConnectSecurityScheme:
			scheme = scheme.With("type", rawjson.Quote("openIdConnect")).With("openIdConnectUrl", rawjson.Quote(s.OpenIDConnectURL))
		}
		schemes[i].Value = scheme.JSON()
		security = append(security, rawjson.Object{{Name: member.Name, Value: rawjson.Array()}}.JSON())
	}
	if security != nil {
		both = both.With("securitySchemes", schemes.JSON()).With("security", rawjson.Array(security...))
	}
	return both.JSON(), nil
}
