package protocol

import (
	"errors"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"
	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// Current is A2A 1.0. It reads and writes the same JSON as the SDK's types do, in one pass.
var Current Version = current{}

type current struct{}

func (current) Number() a2a.ProtocolVersion { return a2a.Version }

func (current) Method(name string) string { return name }

func (current) Marshal(v any) ([]byte, error) { return jsonv2.Marshal(v, options) }

func (current) Unmarshal(data []byte, v any) error { return jsonv2.Unmarshal(data, v, options) }

// options are the rules of encoding/json. The functions take the place of those methods of the
// SDK's that can hold a large value, since each such method scans and copies all that is inside it.
var options = jsonv2.JoinOptions(
	jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false), jsontext.EscapeForHTML(false), jsontext.EscapeForJS(false),
	jsonv2.WithMarshalers(jsonv2.JoinMarshalers(jsonv2.MarshalToFunc(writeParts), jsonv2.MarshalToFunc(writeEvent))),
	jsonv2.WithUnmarshalers(jsonv2.JoinUnmarshalers(jsonv2.UnmarshalFromFunc(readParts), jsonv2.UnmarshalFromFunc(readEvent))),
)

// A part has exactly one of its first four fields.
type part struct {
	Text *a2a.Text `json:"text,omitempty"`
	Raw  *[]byte   `json:"raw,omitempty"`
	Data *any      `json:"data,omitempty"`
	URL  a2a.URL   `json:"url,omitempty"`

	Filename  string         `json:"filename,omitempty"`
	MediaType string         `json:"mediaType,omitempty"`
	Metadata  map[string]any `json:"metadata,omitempty"`
}

func writeParts(enc *jsontext.Encoder, parts *a2a.ContentParts) error {
	out := make([]*part, len(*parts))
	for i, p := range *parts {
		if p == nil {
			continue
		}
		out[i] = &part{Filename: p.Filename, MediaType: p.MediaType, Metadata: p.Metadata}
		switch content := p.Content.(type) {
		case a2a.Text:
			out[i].Text = &content
		case a2a.Raw:
			out[i].Raw = (*[]byte)(&content)
		case a2a.Data:
			out[i].Data = &content.Value
		case a2a.URL:
			out[i].URL = content
		}
	}
	return jsonv2.MarshalEncode(enc, out)
}

func readParts(dec *jsontext.Decoder, parts *a2a.ContentParts) error {
	var in []*part
	if err := jsonv2.UnmarshalDecode(dec, &in); err != nil {
		return err
	}
	*parts = make(a2a.ContentParts, len(in))
	for i, p := range in {
		if p == nil {
			continue
		}
		out := &a2a.Part{Filename: p.Filename, MediaType: p.MediaType, Metadata: p.Metadata}
		switch {
		case !exactlyOne(p.Text != nil, p.Raw != nil, p.Data != nil, p.URL != ""):
			return errors.New("a part needs exactly one of text, raw, data and url")
		case p.Text != nil:
			out.Content = *p.Text
		case p.Raw != nil:
			out.Content = a2a.Raw(*p.Raw)
		case p.Data != nil:
			out.Content = a2a.Data{Value: *p.Data}
		default:
			out.Content = p.URL
		}
		(*parts)[i] = out
	}
	return nil
}

// An event has exactly one of its fields.
type event struct {
	Message        *a2a.Message                 `json:"message,omitempty"`
	Task           *a2a.Task                    `json:"task,omitempty"`
	StatusUpdate   *a2a.TaskStatusUpdateEvent   `json:"statusUpdate,omitempty"`
	ArtifactUpdate *a2a.TaskArtifactUpdateEvent `json:"artifactUpdate,omitempty"`
}

func writeEvent(enc *jsontext.Encoder, response *a2a.StreamResponse) error {
	var out event
	out.Message, _ = response.Event.(*a2a.Message)
	out.Task, _ = response.Event.(*a2a.Task)
	out.StatusUpdate, _ = response.Event.(*a2a.TaskStatusUpdateEvent)
	out.ArtifactUpdate, _ = response.Event.(*a2a.TaskArtifactUpdateEvent)
	return jsonv2.MarshalEncode(enc, out)
}

func readEvent(dec *jsontext.Decoder, response *a2a.StreamResponse) error {
	var in event
	switch err := jsonv2.UnmarshalDecode(dec, &in); {
	case err != nil:
		return err
	case !exactlyOne(in.Message != nil, in.Task != nil, in.StatusUpdate != nil, in.ArtifactUpdate != nil):
		return errors.New("an event needs exactly one of message, task, statusUpdate and artifactUpdate")
	case in.Message != nil:
		response.Event = in.Message
	case in.Task != nil:
		response.Event = in.Task
	case in.StatusUpdate != nil:
		response.Event = in.StatusUpdate
	default:
		response.Event = in.ArtifactUpdate
	}
	return nil
}

func exactlyOne(set ...bool) bool {
	first := slices.Index(set, true)
	return first >= 0 && !slices.Contains(set[first+1:], true)
}
