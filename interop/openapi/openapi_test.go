// Package openapi_test has kin-openapi judge the requests of OpenAPI tools.
package openapi_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers/gorillamux"

	"github.com/toolmux/toolmux"
)

const (
	list   = `{"type":"array","minItems":2,"maxItems":2,"items":{"type":"string","enum":["a&b","c d"]}}`
	object = `{"type":"object","required":["n","s"],"properties":{"n":{"type":"integer"},"s":{"type":"string","enum":["é&"]}}}`
)

// call runs the one operation of a document against a server that validates it by that document.
func call(t *testing.T, path, operation, args string) {
	t.Helper()
	data := fmt.Appendf(nil, `{"openapi":"3.0.3","info":{"title":"t","version":"1"},"paths":{%q:{"post":{%s,"responses":{"200":{"description":""}}}}}}`, path, operation)
	doc, err := openapi3.NewLoader().LoadFromData(data)
	if err != nil {
		t.Fatal(err)
	}
	router, err := gorillamux.NewRouter(doc)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		route, params, err := router.FindRoute(r)
		if err == nil {
			err = openapi3filter.ValidateRequest(r.Context(), &openapi3filter.RequestValidationInput{Request: r, PathParams: params, Route: route})
		}
		if err != nil {
			http.Error(w, r.RequestURI+": "+err.Error(), http.StatusBadRequest)
		}
	}))
	defer server.Close()
	tools, err := toolmux.OpenAPITools(t.Context(), "api", toolmux.OpenAPIConfig{Data: data, BaseURL: server.URL})
	if err == nil {
		_, err = tools[0].Execute(t.Context(), json.RawMessage(args))
	}
	if err != nil {
		t.Errorf("%s: %v", operation, err)
	}
}

func TestParameterStyles(t *testing.T) {
	const integers = `{"type":"array","minItems":2,"maxItems":2,"items":{"type":"integer"}}`
	for _, c := range []struct{ in, style, schema, value string }{
		{"path", "simple", integers, `[1,2]`},
		{"path", "label", integers, `[1,2]`},
		{"path", "matrix", integers, `[1,2]`},
		{"query", "form", list, `["a&b","c d"]`},
		{"query", "form", object, `{"n":1,"s":"é&"}`},
		{"query", "spaceDelimited", integers, `[1,2]`},
		{"query", "pipeDelimited", list, `["a&b","c d"]`},
		{"query", "deepObject", object, `{"n":1,"s":"é&"}`},
		{"header", "simple", list, `["a&b","c d"]`},
		{"header", "simple", object, `{"n":1,"s":"é&"}`},
		{"cookie", "form", `{"type":"integer"}`, `1`},
	} {
		path := "/a"
		if c.in == "path" {
			path = "/a/{p}"
		}
		for _, explode := range []bool{true, c.style == "deepObject"} {
			call(t, path, fmt.Sprintf(`"parameters":[{"name":"p","required":true,"in":%q,"style":%q,"explode":%v,"schema":%s}]`,
				c.in, c.style, explode, c.schema), `{"p":`+c.value+`}`)
		}
	}
}

func TestBodies(t *testing.T) {
	const schema = `{"type":"object","required":["l","n"],"properties":{"l":` + list + `,"n":{"type":"integer"}}}`
	for _, mediaType := range []string{"application/json", "application/x-www-form-urlencoded", "multipart/form-data"} {
		call(t, "/a", fmt.Sprintf(`"requestBody":{"required":true,"content":{%q:{"schema":%s}}}`, mediaType, schema), `{"body":{"l":["a&b","c d"],"n":1}}`)
	}
}
