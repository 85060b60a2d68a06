package repair

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// meta is the rule for the _meta of any message. The TypeScript client checks it with the
// envelope, so it drops the message and leaves the request waiting.
var meta = object(shape{
	"progressToken":  only(func(value json.RawMessage) bool { return isString(value) || isInteger(value) }),
	wire.RelatedTask: object(shape{"taskId": text}, "taskId"),
})

// readable repairs what would make a client drop a result or params unread, or end its session.
func readable(o rawjson.Object) (rawjson.Object, error) {
	if slices.ContainsFunc(o, tooDeep) {
		return nil, errTooDeep
	}
	o, _ = edit(o, func(m rawjson.Member) json.RawMessage {
		if m.Name == "_meta" {
			return meta(validUnicode(m))
		}
		return validUnicode(m)
	})
	return o, nil
}

var cacheHints = shape{
	"ttlMs":      orElse(only(func(value json.RawMessage) bool { return isInteger(value) && value[0] != '-' }), "0"),
	"cacheScope": orElse(oneOf("public", "private"), `"private"`),
}

// Result returns the result of a method as a client of a revision takes it.
func Result(method string, result rawjson.Object, revision string) (rawjson.Object, error) {
	switch method {
	case "tools/list", "prompts/list", "resources/list", "resources/templates/list": // each entry has been through [List.Entry]
		return result, nil
	}
	result, err := readable(result)
	if err != nil {
		return nil, fmt.Errorf("the request has run, but its result can't be passed on: %w", err)
	}
	if requests := result.Get("inputRequests"); requests != nil {
		return result.With("inputRequests", inputRequests(requests)), nil
	}
	switch method {
	case "tools/call", "tasks/result":
		return toolResultFor(result, revision), nil
	case "prompts/get":
		if revision < linksSince {
			result, _ = shape{"messages": array(object(shape{"content": blockFor(revision)}))}.apply(result)
		}
	case "resources/read":
		result, _ = cacheHints.apply(result)
	}
	return result, nil
}

func toolResultFor(result rawjson.Object, revision string) rawjson.Object {
	if kind := result.Get("resultType"); kind != nil && string(kind) != `"complete"` {
		return result
	}
	if content := result.Get("content"); string(content) == "null" || content == nil && revision >= wire.NewVersion {
		result = result.With("content", json.RawMessage("[]"))
	}
	if string(result.Get("isError")) == "null" {
		result = result.Without("isError")
	}
	if revision < linksSince {
		result, _ = shape{"content": array(blockFor(revision))}.apply(result)
	}
	structured := result.Get("structuredContent")
	if structured == nil || revision >= wire.NewVersion || revision >= linksSince && rawjson.IsObject(structured) {
		return result
	}
	if blocks, _ := rawjson.ParseArray(result.Get("content")); len(blocks) == 0 { // it would be lost
		result = result.With("content", wire.TextContent(structured).Value)
	}
	if rawjson.IsObject(structured) { // clients that do not know the field pass over it
		return result
	}
	return result.Without("structuredContent")
}

// Params returns the params of a notification or a request as a client of a revision takes them.
func Params(method string, params rawjson.Object, revision string) (rawjson.Object, error) {
	params, err := readable(params)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s can't be passed on: %w", method, err)
	case method == wire.Elicit:
		return elicitationFor(params, revision), nil
	case method == "sampling/createMessage" && revision < wire.OldVersion:
		return params.With("messages", singleBlockMessages(params.Get("messages"), revision)), nil
	}
	return params, nil
}

// codeOldResourceNotFound is the old era's code for a missing resource. The new era says
// that the params are invalid, and names the resource.
const codeOldResourceNotFound = -32002

// Error returns the error of a method as a client of a revision takes it.
func Error(method string, err *jsonrpc.Error, revision string) *jsonrpc.Error {
	e := *err
	e.Data = validUnicode(rawjson.Member{Value: e.Data})
	if deeperThan(maxDepth, e.Data) {
		e.Data = nil
	}
	if e.Code == mcp.CodeURLElicitationRequired && revision != wire.OldVersion { // the one revision that knows it
		e.Message = WithURLs(err)
	}
	data, _ := rawjson.ParseObject(e.Data)
	switch {
	case e.Code == jsonrpc.CodeInvalidParams && revision < wire.NewVersion && method == "resources/read" && data.Get("uri") != nil:
		e.Code = codeOldResourceNotFound
	case e.Code == codeOldResourceNotFound && revision >= wire.NewVersion:
		e.Code = jsonrpc.CodeInvalidParams
	case e.Code == mcp.CodeURLElicitationRequired && revision >= wire.NewVersion, e.Code < -maxSafeInteger, e.Code > maxSafeInteger:
		e.Code = jsonrpc.CodeInternalError
	}
	return &e
}

// Visits returns the params of the elicitations by URL that a server's error requires, if any.
func Visits(err *jsonrpc.Error) (visits []rawjson.Object) {
	if err == nil || err.Code != mcp.CodeURLElicitationRequired {
		return nil
	}
	data, _ := rawjson.ParseObject(err.Data)
	for _, o := range rawjson.Objects(data.Get("elicitations")) {
		if o.Text("url") != "" {
			visits = append(visits, o.With("mode", rawjson.Quote("url")).With("message", rawjson.Quote(o.Text("message"))))
		}
	}
	return visits
}

// WithURLs returns the message of an error, with each URL that it asks a person to open.
func WithURLs(err *jsonrpc.Error) string {
	lines := []string{err.Message}
	for _, visit := range Visits(err) {
		lines = append(lines, strings.TrimSpace(visit.Text("message")+" "+visit.Text("url")))
	}
	return strings.Join(lines, "\n")
}
