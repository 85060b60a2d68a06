// Package damage makes MCP servers whose lists and results are wrong in many ways, from a seed.
package damage

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// The sound forms have every field that the official clients check. Each %d is the entry's number.
const (
	common = `"title":"T","description":"D","icons":[{"src":"https://example.com/i.png","mimeType":"image/png","sizes":["48x48"],"theme":"dark"}],` +
		`"_meta":{"n":9007199254740993},"unknown":[1.50,"\u00e9\ud83d\ude00"]`
	annotations = `"annotations":{"audience":["user"],"priority":0.5,"lastModified":"2025-01-02T03:04:05+01:00"}`
	schema      = `{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","required":["a"],"additionalProperties":false,"properties":{` +
		`"a":{"type":"string","pattern":"^(?=.)[\\w.-]+\\/\\p{L}{1,3}$","format":"uri"},"b":{"type":"array","items":{"$ref":"#/$defs/n"}},` +
		`"c":{"anyOf":[{"enum":[1,2]},{"type":["null","object"],"patternProperties":{"^x":true}}]}},"$defs":{"n":{"type":"number","minimum":0}}}`

	tool = `{"name":"tool%d",` + common + `,"inputSchema":` + schema + `,"outputSchema":` + schema +
		`,"annotations":{"title":"T","readOnlyHint":true,"destructiveHint":false,"idempotentHint":true,"openWorldHint":false},"execution":{"taskSupport":"forbidden"}}`
	prompt   = `{"name":"prompt%d",` + common + `,"arguments":[{"name":"a","title":"T","description":"D","required":true}]}`
	resource = `{"uri":"%[2]s://r/%[1]d","name":"r",` + common + `,"mimeType":"text/plain","size":12,` + annotations + `}`
	template = `{"uriTemplate":"%[2]s://t%[1]d/{id}","name":"t",` + common + `,"mimeType":"text/plain",` + annotations + `}`
	result   = `{"content":[{"type":"text","text":"hi",` + annotations + `},{"type":"resource_link","uri":"a:b","name":"b"}],"structuredContent":{"a":1},"isError":false,` +
		`"_meta":{"progressToken":1,"io.modelcontextprotocol/related-task":{"taskId":"t"}}}`
)

var oddValues = []string{
	`null`, `true`, `false`, `0`, `-1`, `1.5`, `1.0`, `1e3`, `1e999`, `99999999999999999999`, `""`, `"text"`, `"2025-02-30T00:00:00Z"`, `"2025-01-02 03:04"`,
	`[]`, `[null]`, `[1,"a"]`, `{}`, `{"a":null}`, "\"caf\xe9\"", `"\ud83d"`, strings.Repeat("[", 1200) + strings.Repeat("]", 1200),
}

// oddMembers are what schemas written for other validators have.
var oddMembers = []string{
	`"$ref":"#/nowhere"`, `"$ref":"https://example.com/schema"`, `"$ref":"#"`, `"$ref":"#/$defs/n"`, `"id":"old"`, `"$id":"#a"`, `"$id":7`, `"$anchor":"no good"`,
	`"nullable":true`, `"required":true`, `"exclusiveMinimum":true`, `"type":"int"`, `"enum":[]`, `"items":null`, `"$async":true`, `"$schema":1`,
	`"pattern":"(?P<a>b)"`, `"pattern":"[\\w-.]"`, `"pattern":"\\Aa\\Z"`, `"pattern":"(?i)a"`, `"pattern":"a{"`, `"pattern":"a\\-b"`, `"pattern":"(a"`, `"pattern":"a++"`,
}

// A Server is the lists and results of an MCP server, as JSON text.
type Server struct {
	Tools, Prompts, Resources, Templates []json.RawMessage

	// Results are what the tool "result", which is always listed, returns for the argument "n".
	Results []json.RawMessage
}

// Sound returns a server with n of everything and nothing wrong. Its URIs have that scheme.
func Sound(scheme string, n int) *Server {
	s := &Server{}
	for i := range n {
		s.Tools = append(s.Tools, fmt.Appendf(nil, tool, i))
		s.Prompts = append(s.Prompts, fmt.Appendf(nil, prompt, i))
		s.Resources = append(s.Resources, fmt.Appendf(nil, resource, i, scheme))
		s.Templates = append(s.Templates, fmt.Appendf(nil, template, i, scheme))
		s.Results = append(s.Results, json.RawMessage(result))
	}
	return s
}

// Damaged returns a server with n of everything, each with up to three faults.
func Damaged(seed uint64, n int) *Server {
	s, random := Sound("damaged", n), rand.New(rand.NewPCG(seed, 0))
	for _, list := range [][]json.RawMessage{s.Tools, s.Prompts, s.Resources, s.Templates, s.Results} {
		for i := range list {
			for range 1 + random.IntN(3) {
				list[i] = damageWithin(random, list[i])
			}
		}
	}
	return s
}

// damage returns an odd value, or this one with a fault somewhere in it.
func damage(random *rand.Rand, value json.RawMessage) json.RawMessage {
	if random.IntN(4) == 0 {
		return oddValue(random)
	}
	return damageWithin(random, value)
}

func damageWithin(random *rand.Rand, value json.RawMessage) json.RawMessage {
	if items, _ := rawjson.ParseArray(value); len(items) > 0 {
		i := random.IntN(len(items))
		items[i] = damage(random, items[i])
		return rawjson.Array(items...)
	}
	o, _ := rawjson.ParseObject(value)
	if len(o) == 0 {
		return oddValue(random)
	}
	i := random.IntN(len(o))
	if larger := random.IntN(len(o)); len(o[larger].Value) > len(o[i].Value) { // there is more to go wrong in it
		i = larger
	}
	switch random.IntN(10) {
	case 0:
		o = slices.Delete(o, i, i+1)
	case 1:
		o = slices.Insert(o, random.IntN(len(o)+1), rawjson.Member{Name: o[i].Name, Value: oddValue(random)})
	case 2, 3:
		odd, _ := rawjson.ParseObject([]byte("{" + oddMembers[random.IntN(len(oddMembers))] + "}"))
		o = o.With(odd[0].Name, odd[0].Value)
	default:
		o[i].Value = damage(random, o[i].Value)
	}
	return o.JSON()
}

func oddValue(random *rand.Rand) json.RawMessage {
	return json.RawMessage(oddValues[random.IntN(len(oddValues))])
}
