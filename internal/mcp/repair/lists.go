package repair

import (
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
)

// Clients decode a list as a whole, so one odd entry would hide those of every server.

// A List is one of MCP's lists, as clients check it.
type List struct {
	Item  string // what an entry is called
	Key   string // the member that identifies an entry
	shape shape
}

// The lists.
var (
	OldTools  = tools(object(objectSchema(record(oldProperty))), oldOutputSchema)
	NewTools  = tools(object(objectSchema(anyObject)), object(shape{"$schema": text}))
	Prompts   = list("prompt", "name", shape{"arguments": array(promptArgument)})
	Resources = list("resource", "uri", shape{"mimeType": text, "annotations": annotations, "size": only(isSize)})
	Templates = list("resource template", "uriTemplate", shape{"mimeType": text, "annotations": annotations})
)

// Entry returns an entry that clients can read, or an error if there is no way to make one.
func (l List) Entry(o rawjson.Object) (rawjson.Object, error) {
	if slices.ContainsFunc(o, tooDeep) {
		return nil, errTooDeep
	}
	o, _ = edit(o, func(m rawjson.Member) json.RawMessage { return finiteNumbers(validUnicode(m)) })
	o, _ = l.shape.apply(o)
	switch {
	case o.Get(l.Key) == nil:
		return nil, errors.New("it has no " + l.Key)
	case o.Get("name") == nil:
		o = o.With("name", o.Get(l.Key))
	}
	return o, nil
}

// IsSkill reports whether clients can read an entry of skills/list. None is repaired, since
// clients check an entry against the skill's files.
func IsSkill(entry json.RawMessage) bool {
	return len(entry) > 0 && !deeperThan(maxDepth, entry) && same(skillEntry(entry), entry)
}

var skillEntry = object(shape{
	"uri":         text,
	"frontmatter": object(shape{"name": text, "description": text}, "name", "description"),
	"resources": func(value json.RawMessage) json.RawMessage {
		if isString(value) {
			return oneOf("dynamic")(value)
		}
		return array(object(shape{"uri": text, "digest": text, "size": only(isSize)}, "uri", "digest"))(value)
	},
}, "uri", "frontmatter", "resources")

var errTooDeep = errors.New("it is nested more deeply than clients can read")

func list(item, key string, own shape) List {
	icon := object(shape{"src": text, "mimeType": text, "sizes": array(text), "theme": oneOf("light", "dark")}, "src")
	all := shape{"name": text, "title": text, "description": text, "icons": array(icon), "_meta": anyObject}
	maps.Copy(all, own)
	all[key] = text
	return List{item, key, all}
}

func tools(input, output rule) List {
	return list("tool", "name", shape{
		"inputSchema":  orElse(input, `{"type":"object"}`),
		"outputSchema": output,
		"annotations":  toolschema.WellTypedAnnotations,
		"execution":    object(shape{"taskSupport": oneOf("required", "optional", "forbidden")}),
	})
}

func objectSchema(properties rule) shape {
	return shape{"$schema": text, "properties": properties, "required": array(text)}
}

// oldProperty makes an object of a property's schema, which the old era requires it to be.
func oldProperty(schema json.RawMessage) json.RawMessage {
	switch {
	case rawjson.IsObject(schema) || isArray(schema):
		return schema
	case string(schema) == "false":
		return json.RawMessage(`{"not":{}}`)
	}
	return json.RawMessage("{}")
}

var oldSchema = object(objectSchema(record(oldProperty)))

// oldOutputSchema leaves out a schema that is not an object's, or that the TypeScript client
// can't compile, as it does with each while it reads the list.
func oldOutputSchema(schema json.RawMessage) json.RawMessage {
	schema = oldSchema(schema)
	if o, _ := rawjson.ParseObject(schema); o.Text("type") != "object" || !compiles(schema) {
		return nil
	}
	return schema
}

var (
	promptArgument = object(shape{"name": text, "title": text, "description": text, "required": boolean}, "name")
	annotations    = object(shape{"audience": array(oneOf("user", "assistant")), "priority": only(isPriority), "lastModified": only(isTimestamp)})
	timestamp      = regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$`)
)

func isSize(value json.RawMessage) bool {
	_, err := strconv.ParseInt(string(value), 10, 64)
	return err == nil
}

func isPriority(value json.RawMessage) bool {
	f, err := strconv.ParseFloat(string(value), 64)
	return err == nil && 0 <= f && f <= 1
}

// isTimestamp takes less than Go's parser alone, which allows a comma or a one-digit hour.
func isTimestamp(value json.RawMessage) bool {
	_, err := time.Parse(time.RFC3339, rawjson.Unquote(value))
	return err == nil && timestamp.MatchString(rawjson.Unquote(value))
}
