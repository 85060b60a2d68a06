package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
)

func ExampleHTTPTool() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "you asked for ", r.RequestURI)
	}))
	defer api.Close()

	tool, err := toolmux.HTTPTool("get_user", toolmux.HTTPConfig{
		Description: "Look up a user.",
		URL:         api.URL + "/users/{id}",
		Query:       []string{"fields"},
	})
	if err != nil {
		panic(err)
	}
	result, err := tool.Execute(context.Background(), json.RawMessage(`{"id":"a/b","fields":"name&role"}`))
	if err != nil {
		panic(err)
	}
	fmt.Println(result.Text())
	// Output: you asked for /users/a%2Fb?fields=name%26role
}

func webServer(t testing.TB, handler http.HandlerFunc) string {
	s := httptest.NewServer(handler)
	t.Cleanup(s.Close)
	return s.URL
}

// webEcho answers with the request, on one line.
func webEcho(w http.ResponseWriter, r *http.Request) {
	parts := []string{r.Method, r.RequestURI}
	for _, name := range []string{"X-Key", "Color", "Cookie", "Content-Type"} {
		parts = append(parts, r.Header[name]...)
	}
	body, _ := io.ReadAll(r.Body)
	fmt.Fprint(w, strings.TrimSpace(strings.Join(append(parts, string(body)), " ")))
}

func webTool(t testing.TB, config toolmux.HTTPConfig) toolmux.Tool {
	t.Helper()
	tool, err := toolmux.HTTPTool("t", config)
	if err != nil {
		t.Fatal(err)
	}
	return tool
}

func webCall(t testing.TB, tool toolmux.Tool, args string) string {
	result, err := tool.Execute(t.Context(), json.RawMessage(args))
	if err != nil {
		return "error: " + err.Error()
	}
	return result.Text()
}

// webWant compares got with want, of which a leading "error: " asks only for an error that holds the rest.
func webWant(t *testing.T, what, got, want string) {
	t.Helper()
	if part, ok := strings.CutPrefix(want, "error: "); got != want && (!ok || !strings.HasPrefix(got, "error: ") || !strings.Contains(got, part)) {
		t.Errorf("%s\n got %s\nwant %s", what, got, want)
	}
}

func TestHTTPToolRequests(t *testing.T) {
	type config = toolmux.HTTPConfig
	base := webServer(t, webEcho)
	t.Setenv("WEB_KEY", "the host's secret")
	for _, c := range []struct {
		config     config
		args, want string
	}{
		{config{}, `{"a":[1,"x y"],"b":null,"c":{"d": 1}}`, "GET /?a=1&a=x%20y&c=%7B%22d%22%3A1%7D"},
		{config{URL: "/u/{id}/é"}, `{"id":9007199254740993}`, "GET /u/9007199254740993/%C3%A9"},
		{config{URL: "/u/{id}"}, `{"id":"a/b?c=1&d#\r\n%2e{id}"}`, "GET /u/a%2Fb%3Fc%3D1%26d%23%0D%0A%252e%7Bid%7D"},
		{config{URL: "/u/{id}"}, `{"id":"a..b"}`, "GET /u/a..b"},
		{config{URL: "/u/{id}"}, `{"id":".."}`, "error: is part of the path"},
		{config{URL: "/u/{id}"}, `{"id":"../admin"}`, "error: is part of the path"},
		{config{URL: "/u/{id}"}, `{"id":""}`, "error: is part of the path"},
		{config{URL: "/u/.{id}"}, `{"id":"."}`, "error: is part of the path"},
		{config{URL: "/u/{id}"}, `{}`, "error: id"},
		{config{URL: "/u/{id}", InputSchema: []byte(`{"properties":{"id":{}}}`)}, `{}`, `error: "id" is required`},
		{config{URL: "/u/{id}", InputSchema: []byte(`{"properties":{"id":{"default":"me"}}}`)}, `{}`, "GET /u/me"},
		{config{URL: "/?q=is:{q}&role=user"}, `{"q":"a&role=admin"}`, "GET /?q=is:a%26role%3Dadmin&role=user"},
		{config{URL: "/?q={q}&v=2", InputSchema: []byte(`{"properties":{"q":{}}}`)}, `{}`, "GET /?v=2"},
		{config{URL: "/?role=user"}, `{"role":"admin"}`, `error: "role" is fixed`},
		{config{Headers: map[string]string{"x-key": "${WEB_KEY}\n"}}, `{}`, "GET / ${WEB_KEY}"},
		{config{Method: "post", URL: "/{id}", Query: []string{"q"}}, `{"z":1.50,"id":1,"q":true,"a":null}`, `POST /1?q=true application/json {"z":1.50,"a":null}`},
		{config{Method: "PUT", Body: "form"}, `{"a":"1&b=2","c":[1,2]}`, "PUT / application/x-www-form-urlencoded a=1%26b%3D2&c=1&c=2"},
		{config{Method: "POST", Body: "raw", Headers: map[string]string{"Content-Type": "text/csv"}}, `{"body":"a,\"b\""}`, `POST / text/csv a,"b"`},
		{config{Method: "DELETE"}, `{"a":1}`, "DELETE /?a=1"},
	} {
		c.config.URL = base + c.config.URL
		webWant(t, c.config.URL+" "+c.args, webCall(t, webTool(t, c.config), c.args), c.want)
	}
}

func TestHTTPToolValidates(t *testing.T) {
	base := webServer(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	for _, c := range []struct{ schema, valid, invalid string }{
		{`{"type":"number","multipleOf":0.01}`, `0.07`, `"x"`},
		{`{"multipleOf":5}`, `10`, `11`},
		{`{"minimum":0,"exclusiveMinimum":true}`, `1`, `0`},
		{`{"type":"string","pattern":"^(?!x)","maxLength":9999999999}`, `"a"`, `1`},
		{`{"pattern":"^[\\u0061-\\u007a\\s]+\\s\\u{21}$"}`, `"a\u00a0b\u3000!"`, `"A !"`},
		{`{"oneOf":[{"type":"string","pattern":"^(?=a)"},{"type":"string","pattern":"^(?=b)"}]}`, `"a"`, `1`},
		{`{"type":"string","not":{"pattern":"^(?=a)"}}`, `"b"`, `1`},
		{`{"oneOf":[{"type":"integer"},{"type":"number"}]}`, `1.5`, `1`},
		{`{"type":"object","patternProperties":{"^(?!x)":{}},"additionalProperties":false}`, `{"a":1}`, `1`},
		{`{"patternProperties":{"^\\u0061":{}},"additionalProperties":false}`, `{"a":1}`, `{"b":1}`},
		{`{"allOf":[{"type":"string"}],"nullable":true}`, `null`, `1`},
		{`{"items":[{"type":"string"}]}`, `["a",1]`, `[1]`},
	} {
		tool := webTool(t, toolmux.HTTPConfig{URL: base, InputSchema: []byte(`{"properties":{"v":` + c.schema + `}}`)})
		webWant(t, c.schema, webCall(t, tool, `{"v":`+c.valid+`}`), "HTTP 204 No Content")
		webWant(t, c.schema, webCall(t, tool, `{"v":`+c.invalid+`}`), "error: invalid arguments")
		if !strings.Contains(string(tool.Info().InputSchema), c.schema) {
			t.Errorf("the schema became %s", tool.Info().InputSchema)
		}
	}
}

func TestHTTPToolResponses(t *testing.T) {
	for _, c := range []struct {
		status                  int
		contentType, body, want string
	}{
		{200, "application/json", `{"n": 1.50}`, `{"type":"text","text":"{\"n\": 1.50}"}`},
		{200, "text/plain; charset=iso-8859-1", "caf\xe9", `{"type":"text","text":"café"}`},
		{200, "text/plain", "\xff\xfea\x00", `{"type":"text","text":"a"}`},
		{200, "image/png", "\x89PNG", `{"type":"image","mimeType":"image/png","data":"iVBORw=="}`},
		{200, "image/svg+xml", "svg", `{"type":"text","text":"svg"}`},
		{200, "application/pdf", "\xe9", `{"type":"resource","resource":{"uri":"toolmux://response/t","mimeType":"application/pdf","blob":"6Q=="}}`},
		{200, "text/plain", strings.Repeat("a", 101), "error: HTTP 200 OK, but reading the body failed: the response is too large: the limit is 100 bytes"},
		{404, "text/plain", "no such user", "error: HTTP 404 Not Found\nno such user"},
		{401, "text/plain", "bad key header-secret or query/secret", "error: HTTP 401 Unauthorized\nbad key {{header Authorization}} or {{query key}}"},
		{500, "text/plain", strings.Repeat("a", 1<<20), "error: a\n[cut]"},
	} {
		base := webServer(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", c.contentType)
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		})
		result, err := webTool(t, toolmux.HTTPConfig{URL: base + "?key=query%2Fsecret", MaxResultBytes: 100,
			Headers: map[string]string{"Authorization": "Bearer header-secret"}}).Execute(t.Context(), nil)
		if err != nil {
			webWant(t, c.contentType, "error: "+err.Error(), c.want)
		} else {
			webWant(t, c.contentType, string(result.Content()[0].Raw), c.want)
		}
	}
}

func TestErrorsHoldNoKeyFromTheURL(t *testing.T) {
	base := webServer(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, fmt.Sprint("no webhooks at ", r.URL.Path, " for k3y+value ", r.Header.Get("Authorization")), http.StatusNotFound)
	}) + "/webhooks/k3y+value"
	const want = "no webhooks at {{path 0}}/{{path 0}}"
	webWant(t, "http", webCall(t, webTool(t, toolmux.HTTPConfig{URL: strings.Replace(base, "//", "//me:password@", 1) + "/{id}"}), `{"id":"12345678"}`),
		"error: HTTP 404 Not Found\n"+want+"/12345678 for {{path 0}} Basic {{url credentials}}")
	tools, err := toolmux.OpenAPITools(t.Context(), "o", toolmux.OpenAPIConfig{BaseURL: base,
		Data: []byte(`{"openapi": "3.0.0", "paths": {"/customers": {"get": {}}}}`)})
	if err != nil {
		t.Fatal(err)
	}
	webWant(t, "openapi", webCall(t, tools[0], `{}`), "error: HTTP 404 Not Found\n"+want+"/customers for {{path 0}}")

	short := webServer(t, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "Bearer, s3cr3t", http.StatusNotFound) })
	webWant(t, "short", webCall(t, webTool(t, toolmux.HTTPConfig{URL: short + "?sort=Bearer", Headers: map[string]string{"Authorization": "Bearer s3cr3t"}}), `{}`),
		"error: Bearer, {{header Authorization}}")

	model, _ := toolmux.NewModel(toolmux.LLMConfig{BaseURL: base, Model: "m"})
	_, err = (&toolmux.Client{Model: model}).Run(t.Context(), toolmux.Input{Prompt: "hi"})
	if text := fmt.Sprint(err); strings.Contains(text, "k3y") || !strings.Contains(text, "/chat/completions") || !strings.Contains(text, "usually ends in /v1") {
		t.Errorf("model: got %s", text)
	}
}

func TestHTTPToolKeepsItsKeyHome(t *testing.T) {
	away := webServer(t, webEcho)
	home := webServer(t, func(w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusTemporaryRedirect)
		} else {
			webEcho(w, r)
		}
	})
	tool := webTool(t, toolmux.HTTPConfig{URL: home, Headers: map[string]string{"X-Key": "k"}})
	webWant(t, "home", webCall(t, tool, `{"to":"/next"}`), "GET /next k")
	webWant(t, "away", webCall(t, tool, `{"to":"`+away+`/next"}`), "GET /next")
}

func TestHTTPToolSendsOnce(t *testing.T) {
	for _, method := range []string{"GET", "POST"} {
		var calls atomic.Int32
		base := webServer(t, func(http.ResponseWriter, *http.Request) {
			if calls.Add(1) == 2 {
				panic(http.ErrAbortHandler) // on a connection that has been used before
			}
		})
		tool := webTool(t, toolmux.HTTPConfig{Method: method, URL: base + "/secret?key=secret"})
		webWant(t, method, webCall(t, tool, `{}`), "HTTP 200 OK")
		if got := webCall(t, tool, `{}`); !strings.HasPrefix(got, "error: ") || strings.Contains(got, "secret") {
			t.Errorf("%s: %s", method, got)
		}
		webWant(t, method, webCall(t, tool, `{}`), "HTTP 200 OK")
		if calls.Load() != 3 {
			t.Errorf("%s: three calls made %d requests", method, calls.Load())
		}
	}
}

func TestHTTPToolTimesOut(t *testing.T) {
	base := webServer(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	webWant(t, "", webCall(t, webTool(t, toolmux.HTTPConfig{URL: base, Timeout: 20 * time.Millisecond}), `{}`), "error: timed out after 20ms")
}

func TestHTTPToolRefusesBadConfigs(t *testing.T) {
	const base = "http://127.0.0.1/secret"
	for want, config := range map[string]toolmux.HTTPConfig{
		"must start with http":     {URL: "secret"},
		"not in its host":          {URL: "http://127.0.0.1{a}/secret"},
		"brace":                    {URL: base + "/{a"},
		"%25":                      {URL: base + "/100%"},
		"after a name":             {URL: base + "?{a}"},
		"not an HTTP method":       {URL: base, Method: "G T"},
		`"json", "form" or "raw"`:  {URL: base, Body: "xml"},
		"inputSchema":              {URL: base, InputSchema: []byte("[]")},
		"negative":                 {URL: base, Timeout: -1},
		"header A: the value hold": {URL: base, Headers: map[string]string{"A": "secret\nB: c"}},
		"a header's name":          {URL: base, Headers: map[string]string{"A: secret": ""}},
	} {
		if _, err := toolmux.HTTPTool("t", config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestHTTPToolsFromAConfig(t *testing.T) {
	var open atomic.Int32
	api := httptest.NewUnstartedServer(http.HandlerFunc(webEcho))
	api.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		open.Add(map[http.ConnState]int32{http.StateNew: 1, http.StateClosed: -1}[state])
	}
	api.Start()
	defer api.Close()
	t.Setenv("WEB_URL", api.URL)
	t.Setenv("WEB_KEY", "${HOME}")
	config, err := toolmux.ParseConfig([]byte(`{
		"http": {"user": {"url": "${WEB_URL}/users/{id}", "headers": {"X-Key": "${WEB_KEY}"}, "timeout": 60000}},
		"openapi": {"shop": {"spec": "` + openAPIPets + `", "baseUrl": "${WEB_URL}", "headers": {"X-Key": "${WEB_KEY}"}}}}`))
	if err != nil {
		t.Fatal(err)
	}
	tk, _, _ := searchKit(t, toolmux.Options{Config: config})
	for _, c := range [][3]string{{"user", `{"id":1}`, "GET /users/1 ${HOME}"}, {"shop_listPets", `{}`, "GET /pets ${HOME}"}} {
		tool, _ := tk.Get(c[0])
		webWant(t, c[0], webCall(t, tool, c[1]), c[2])
	}
	tk.Close()
	for deadline := time.Now().Add(10 * time.Second); open.Load() > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d connections outlive Close", open.Load())
		}
	}
}

func BenchmarkHTTPTool(b *testing.B) {
	tool := webTool(b, toolmux.HTTPConfig{Method: "POST", Body: "form", URL: webServer(b, webEcho) + "/{id}"})
	for _, size := range []int{1, 1000, 100000} {
		args := `{"id":1,"a":[` + strings.Repeat(`"some text",`, size) + `0]}`
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				webCall(b, tool, args)
			}
		})
	}
}

const openAPIPets = "testdata/openapi/pets.yaml"

func ExampleOpenAPITools() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "you asked for ", r.RequestURI)
	}))
	defer api.Close()

	ctx := context.Background()
	tools, err := toolmux.OpenAPITools(ctx, "shop", toolmux.OpenAPIConfig{
		Spec:    "testdata/openapi/pets.yaml",
		BaseURL: api.URL,
		Tags:    []string{"pets"},
	})
	if err != nil {
		panic(err)
	}
	for _, tool := range tools {
		fmt.Println(tool.Info().Name)
	}
	result, err := tools[0].Execute(ctx, json.RawMessage(`{"limit":2}`))
	if err != nil {
		panic(err)
	}
	fmt.Println(result.Text())
	// Output:
	// shop_listPets
	// shop_addPet
	// you asked for /pets?limit=2
}

func openAPILoad(t testing.TB, config toolmux.OpenAPIConfig) map[string]toolmux.Tool {
	t.Helper()
	tools, err := toolmux.OpenAPITools(t.Context(), "api", config)
	if err != nil {
		t.Fatal(err)
	}
	byID := map[string]toolmux.Tool{}
	for _, tool := range tools {
		byID[tool.Info().OriginalName] = tool
	}
	return byID
}

// openAPINames returns the names of the tools, or the error.
func openAPINames(t *testing.T, config toolmux.OpenAPIConfig) string {
	tools, err := toolmux.OpenAPITools(t.Context(), "api", config)
	if err != nil {
		return "error: " + err.Error()
	}
	var all []string
	for _, tool := range tools {
		all = append(all, tool.Info().Name)
	}
	exportCheck(t, tools...)
	return strings.Join(all, " ")
}

func openAPIDoc(paths string) []byte {
	return []byte(`{"openapi":"3.1.0","paths":{` + paths + `}}`)
}

func TestOpenAPIDefinitions(t *testing.T) {
	tools := openAPILoad(t, toolmux.OpenAPIConfig{Spec: openAPIPets, Headers: map[string]string{"x-key": "k"}})
	const kind = `{"type":["string","null"],"enum":["cat","dog",null]}`
	const pet = `{"type":"object","required":["name"],"properties":{"name":{"type":"string","pattern":"^(?!admin).+$","examples":["Rex"]},` +
		`"price":{"type":"number","multipleOf":0.01},"kind":` + kind + `,"parent":{"$ref":"#/$defs/Pet"}}}`
	for id, want := range map[string]string{
		"listPets": `{"name":"api_listPets","title":"List the café's pets.","description":"List the café's pets.","inputSchema":{"type":"object","properties":{` +
			`"limit":{"type":"integer","exclusiveMinimum":0},"filter[kind]":` + kind + `},"additionalProperties":false},"annotations":{"readOnlyHint":true}}`,
		"addPet": `{"name":"api_addPet","description":"POST /pets","inputSchema":{"type":"object","properties":{"body":` + pet +
			`},"required":["body"],"additionalProperties":false,"$defs":{"Pet":` + pet + `}},"annotations":{"readOnlyHint":false}}`,
	} {
		info := tools[id].Info()
		got, _ := info.MarshalJSON()
		webWant(t, id, string(got), want)
		if info.Server != "api" || info.Source != toolmux.SourceHTTP {
			t.Errorf("%s is from %s %s", id, info.Source, info.Server)
		}
	}
}

func TestOpenAPIRequests(t *testing.T) {
	tools := openAPILoad(t, toolmux.OpenAPIConfig{Spec: openAPIPets, BaseURL: webServer(t, webEcho) + "/v2/?v=1"})
	for _, c := range [][3]string{
		{"listPets", `{"filter[kind]":"cat","X-Key":"a"}`, "GET /v2/pets?v=1&filter%5Bkind%5D=cat a"},
		{"listPets", `{"X-Key":"a\r\nB: c"}`, "error: is a header"},
		{"listPets", `{"limit":0}`, "error: limit"},
		{"listPets", `{"other":0}`, "error: other"},
		{"addPet", `{"body":{"name":"a","price":0.07,"parent":{"name":"b","kind":null}}}`,
			`POST /v2/pets?v=1 application/json {"name":"a","price":0.07,"parent":{"name":"b","kind":null}}`},
		{"addPet", `{"body":{"name":"a","parent":{}}}`, "error: name"},
		{"delete_pets_id", `{"id":1,"query_id":"b"}`, "DELETE /v2/pets/1?v=1&id=b"},
		{"setPhoto", `{"id":"1","body":"data:image/gif;base64,R0lG"}`, "PUT /v2/pets/1/photo?v=1 image/gif GIF"},
		{"setPhoto", `{"id":"1","body":"data:image/gif;base64,?"}`, "error: not a valid data: URL"},
		{"order", `{}`, "POST /v2/orders?v=1"},
		{"order", `{"body":{"card":{"n":[{"a":1}]},"sizes":[1,2],"to":["a","b"],"o":{}}}`,
			"POST /v2/orders?v=1 application/x-www-form-urlencoded card%5Bn%5D%5B0%5D%5Ba%5D=1&sizes=1,2&to=a&to=b&o=%7B%7D"},
	} {
		webWant(t, c[0]+c[1], webCall(t, tools[c[0]], c[1]), c[2])
	}
}

func TestOpenAPIStyles(t *testing.T) {
	base := webServer(t, webEcho)
	values := []string{`"b,"`, `["b","k"]`, `{"R":1,"G":2}`}
	for parameter, wants := range map[string][]string{
		`"in":"path"`:                                     {"/b%2C", "/b,k", "/R,1,G,2"},
		`"in":"path","explode":true`:                      {"/b%2C", "/b,k", "/R=1,G=2"},
		`"in":"path","style":"label"`:                     {"/.b%2C", "/.b,k", "/.R,1,G,2"},
		`"in":"path","style":"label","explode":true`:      {"/.b%2C", "/.b.k", "/.R=1.G=2"},
		`"in":"path","style":"matrix"`:                    {"/;color=b%2C", "/;color=b,k", "/;color=R,1,G,2"},
		`"in":"path","style":"matrix","explode":true`:     {"/;color=b%2C", "/;color=b;color=k", "/;R=1;G=2"},
		`"in":"query"`:                                    {"/?color=b%2C", "/?color=b&color=k", "/?R=1&G=2"},
		`"in":"query","explode":false`:                    {"/?color=b%2C", "/?color=b,k", "/?color=R,1,G,2"},
		`"in":"query","style":"spaceDelimited"`:           {"/?color=b%2C", "/?color=b%20k", "/?color=R%201%20G%202"},
		`"in":"query","style":"pipeDelimited"`:            {"/?color=b%2C", "/?color=b%7Ck", "/?color=R%7C1%7CG%7C2"},
		`"in":"query","style":"deepObject"`:               {"/?color=b%2C", "/?color%5B0%5D=b&color%5B1%5D=k", "/?color%5BR%5D=1&color%5BG%5D=2"},
		`"in":"header"`:                                   {"/ b,", "/ b,k", "/ R,1,G,2"},
		`"in":"header","content":{"application/json":{}}`: {`/ "b,"`, `/ ["b","k"]`, `/ {"R":1,"G":2}`},
		`"in":"cookie"`:                                   {"/ color=b%2C", "/ color=b; color=k", "/ R=1; G=2"},
	} {
		path := "/"
		if strings.Contains(parameter, "path") {
			path = "/{color}"
		}
		doc := openAPIDoc(`"` + path + `":{"get":{"operationId":"op","parameters":[{"name":"color",` + parameter + `}]}}`)
		tool := openAPILoad(t, toolmux.OpenAPIConfig{Data: doc, BaseURL: base})["op"]
		for i, value := range values {
			webWant(t, parameter+value, webCall(t, tool, `{"color":`+value+`}`), "GET "+wants[i])
		}
	}
}

func TestOpenAPIMultipart(t *testing.T) {
	base := webServer(t, func(w http.ResponseWriter, r *http.Request) {
		parts, _ := r.MultipartReader()
		for part, err := parts.NextPart(); err == nil; part, err = parts.NextPart() {
			data, _ := io.ReadAll(part)
			fmt.Fprintf(w, "[%s|%s|%s|%s]", part.FormName(), part.FileName(), part.Header.Get("Content-Type"), data)
		}
	})
	tool := openAPILoad(t, toolmux.OpenAPIConfig{Spec: openAPIPets, BaseURL: base, Headers: map[string]string{"Content-Type": "application/json"}})["uploadPhoto"]
	for body, want := range map[string]string{
		`{"file":"data:image/gif;name=a.gif;base64,R0lG","n":[1,2]}`: "[file|a.gif|image/gif|GIF][n|||1][n|||2]",
		`{"file":"text","a\"\r\nb":{"c":1}}`:                         `[file|file|application/octet-stream|text][a%22%0D%0Ab||application/json|{"c":1}]`,
		`1`:                                                          "error: must be an object",
	} {
		webWant(t, body, webCall(t, tool, `{"id":"1","body":`+body+`}`), want)
	}
}

func TestOpenAPILoad(t *testing.T) {
	type config = toolmux.OpenAPIConfig
	const base, all = "http://127.0.0.1", "api_order api_listPets api_addPet api_delete_pets_id api_uploadPhoto api_setPhoto"
	pets, _ := os.ReadFile(openAPIPets)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(pets)
	twoHosts := openAPIDoc(`"/a":{"servers":[{"url":"http://127.0.0.1:1"}],"get":{},"put":{"servers":[{"url":"http://127.0.0.1:2"}]}}`)
	repeats := "a0: &a0 x\n"
	for i := range 40 {
		repeats += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for i, c := range []struct {
		config config
		want   string
	}{
		{config{Spec: openAPIPets}, all},
		{config{Data: utf16}, all},
		{config{Data: pets, Tags: []string{"shop"}, Operations: []string{"*Photo"}}, "api_order api_uploadPhoto api_setPhoto"},
		{config{Data: pets, Tags: []string{}}, ""},
		{config{Data: pets, ExcludeTags: []string{"pets"}, ExcludeOperations: []string{"DELETE /*", "set*"}}, "api_order api_uploadPhoto"},
		{config{Data: pets, Operations: []string{"POST /pets*"}, ExcludeOperations: []string{"addPet"}}, "api_uploadPhoto"},
		{config{Data: pets, ExcludeOperations: []string{"deletePet"}}, `error: no operation has the id "deletePet"`},
		{config{Data: pets, Security: map[string]string{"key": "k"}}, `error: has no scheme "key"`},
		{config{Data: pets, Servers: map[string]string{"https://other": base}}, `error: no operation is on "https://other"`},
		{config{Data: openAPIDoc(`"/a":{"query":{},"additionalOperations":{"COPY":{}}}`), BaseURL: base}, "api_query_a api_copy_a"},
		{config{Data: pets, Tags: []string{"shops"}}, `error: no operation has the tag "shops"`},
		{config{Data: openAPIDoc(`"/a":{"get":{"operationId":"a.b"},"put":{"operationId":"a_b"}}`), BaseURL: base}, "api_a_b api_a_b_5fc01d2b"},
		{config{Data: twoHosts}, "api_get_a api_put_a"},
		{config{Data: twoHosts, Headers: map[string]string{"X-Key": "k"}}, "error: set baseUrl to say where the headers and keys may go"},
		{config{Data: openAPIDoc(`"/a":{"get":{}}`)}, "error: no full server URL"},
		{config{Data: []byte(`{"swagger":"1.2"}`)}, "error: nor a Swagger 2.0 one"},
		{config{Data: []byte(`{"name":"x"}`)}, "error: not an OpenAPI 3 document"},
		{config{Data: []byte("a: [")}, "error: yaml"},
		{config{Data: []byte("a:\n\tb: c")}, "error: not tabs"},
		{config{Data: []byte("```yaml\na: b\n```")}, "error: Markdown fence"},
		{config{Data: []byte(`{"openapi":"3.0.0","paths":{"$ref":"#/x-paths"},"x-paths":{"/a":{"GET":{}}}}`), BaseURL: base}, "api_get_a"},
		{config{Data: openAPIDoc(`"/a":{"get":{"parameters":{"$ref":"#/b"}}}`), BaseURL: base}, `error: $ref "#/b"`},
		{config{Data: []byte(repeats)}, "error: aliases repeat"},
		{config{Data: []byte("a: &a [*a]")}, "error: aliases repeat"},
		{config{Data: []byte("openapi: 3.0.0\npaths: {/a: &a {get: {}}, /b: *a}"), BaseURL: base}, "api_get_a api_get_b"},
		{config{Data: []byte("openapi: 3.1\nx-a: &a {get: {operationId: a}, put: {}}\npaths: {/a: {get: {operationId: 0x10}, <<: [*a]}}"), BaseURL: base, Operations: []string{"16", "put_a"}}, "api_get_a api_put_a"},
		{config{Data: []byte("{\n\"a\": 1\n\"b\": 2}")}, "error: JSON: line 3"},
		{config{Data: []byte{}}, "error: not an OpenAPI 3 document"},
		{config{Data: openAPIDoc(`"/a":{"$ref":"#/paths/~1a"}`)}, "error: in a circle"},
		{config{Data: openAPIDoc(`"/a":{"get":{"parameters":[{"$ref":"#/b"}]}}`), BaseURL: base}, `error: $ref "#/b"`},
		{config{Data: openAPIDoc(`"/a":{"get":{"responses":{"200":{"$ref":"#/b"}}}}`), BaseURL: base}, "api_get_a"},
		{config{Data: openAPIDoc(`"/a":{"get":{"parameters":[{"name":"b","in":"body"}]}}`), BaseURL: base}, `error: "in" is "body"`},
		{config{Data: openAPIDoc(`"/a":{"get":{"parameters":[{"name":"b","in":"query","style":"csv"}]}}`), BaseURL: base}, `error: the style is "csv"`},
		{config{Data: pets, BaseURL: "example"}, "error: baseUrl"},
		{config{Spec: "testdata/openapi/none.yaml"}, "error: none.yaml"},
		{config{}, "error: set either spec"},
	} {
		webWant(t, fmt.Sprint("case ", i), openAPINames(t, c.config), c.want)
	}
}

func TestOpenAPIExternalRefs(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, data []byte) {
		if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("outside.json", []byte(`{"type":"string"}`))
	write("api/parts/a.yaml", []byte(`A: {$ref: "../b.yaml"}`))
	write("api/b.yaml", []byte(`type: string`))
	other := webServer(t, func(http.ResponseWriter, *http.Request) { t.Error("a $ref reached another host") })
	remote := webServer(t, http.FileServer(http.Dir(dir)).ServeHTTP)
	local := filepath.Join(dir, "api", "spec.json")
	for _, c := range []struct {
		spec, ref string
		allow     bool
		want      string
	}{
		{local, "parts/a.yaml#/A", false, "error: set externalRefs"},
		{local, "parts/a.yaml#/A", true, "api_get_a"},
		{local, "../outside.json", true, "error: escapes"},
		{local, "file://" + filepath.ToSlash(dir) + "/outside.json", true, "error: only to the folder or the host"},
		{local, other + "/a.json", true, "error: only to the folder or the host"},
		{remote + "/api/spec.json", "parts/a.yaml#/A", false, "error: set externalRefs"},
		{remote + "/api/spec.json", "parts/a.yaml#/A", true, "api_get_a"},
		{remote + "/api/spec.json", other + "/a.json", true, "error: only to the folder or the host"},
	} {
		write("api/spec.json", openAPIDoc(`"/a":{"get":{"parameters":[{"name":"p","in":"query","schema":{"$ref":"`+c.ref+`"}}]}}`))
		webWant(t, c.spec+" "+c.ref, openAPINames(t, toolmux.OpenAPIConfig{Spec: c.spec, BaseURL: other, ExternalRefs: c.allow}), c.want)
	}
}

func TestOpenAPIRemoteSpecAndKey(t *testing.T) {
	away, key := webServer(t, webEcho), map[string]string{"X-Key": "k"}
	home := webServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/docs/spec" {
			webEcho(w, r)
			return
		}
		_, _ = w.Write(openAPIDoc(fmt.Sprintf(`"/a":{"servers":[{"url":%q}],"get":{"operationId":"op%s"}}`, r.URL.Query().Get("server"), r.Header.Get("X-Key"))))
	})
	spec := home + "/docs/spec?server="
	webWant(t, "relative", webCall(t, openAPILoad(t, toolmux.OpenAPIConfig{Spec: spec + "../v1", Headers: key})["op"], `{}`), "GET /v1/a k")
	webWant(t, "moved", openAPINames(t, toolmux.OpenAPIConfig{Spec: spec + away, Headers: key}), "error: set baseUrl")
	webWant(t, "key for the spec's host", openAPINames(t, toolmux.OpenAPIConfig{Spec: spec, BaseURL: home, Headers: key}), "api_opk")
	webWant(t, "key for another", openAPINames(t, toolmux.OpenAPIConfig{Spec: spec, BaseURL: away, Headers: key}), "api_op")
}

func TestOpenAPINamesAreReadable(t *testing.T) {
	const path = "/api/v1/organizations/{org_id}/billing-accounts/{account_id}"
	const made = "_api_v1_organizations__org_id__billing_accounts__account_id__"
	doc := openAPIDoc(`"/users/{id}":{"get":{"operationId":"获取用户"},"put":{"operationId":"обновитьID"},"post":{"operationId":"créerUser"}},` +
		`"/a":{"get":{"operationId":"read_a_a_get"}},"` + path + `":{"get":{"operationId":"read_account` + made + `get"},` +
		`"put":{"operationId":"save` + made + `put"},"post":{"operationId":"save` + made + `post"}}`)
	config := toolmux.OpenAPIConfig{Data: doc, BaseURL: "http://127.0.0.1"}
	check.Equal(t, openAPINames(t, config), "api_read_a_a_get api_read_account api_save_post api_save_put api_get_users_id api_cr_erUser api_put_users_id")
	config.Operations = []string{"获取用户", "save*put"} // filters and permissions still use the ids
	check.Equal(t, openAPINames(t, config), "api_save_put api_get_users_id")
}

func TestOpenAPIBodies(t *testing.T) {
	base := webServer(t, webEcho)
	patches := func(schema string, types ...string) string {
		for i, kind := range types {
			types[i] = `"application/` + kind + `-patch+json":{"schema":` + schema + `}`
		}
		return `"patch":{"requestBody":{"content":{` + strings.Join(types, ",") + `}}}`
	}
	body := func(method, schema string) string {
		return `"` + method + `":{"requestBody":{"content":{"application/json":{"schema":` + schema + `}}}}`
	}
	const fields = `{"type":"object","properties":{"$ref":"#/paths/x-fields"},"required":["id","n"]}`
	for _, c := range [][4]string{
		{patches(`{"type":"object"}`, "json", "merge", "strategic-merge"), `{"a":1}`, `PATCH / application/merge-patch+json {"a":1}`, "It is sent as application/merge-patch+json."},
		{patches(`{"type":"array"}`, "merge", "json"), `[]`, `PATCH / application/json-patch+json []`},
		{patches(`{"type":"object"}`, "json"), `{}`, `PATCH / application/json-patch+json {}`},
		{body("put", fields), `{"n":1}`, `PUT / application/json {"n":1}`, `"properties":{"n":{"type":"integer"}},"required":["n"]`},
		{body("put", fields), `{"n":"a"}`, `error: invalid arguments`},
		{body("put", `{"properties":{"$ref":{"type":"string"}}}`), `{"$ref":1}`, `error: invalid arguments`, `{"$ref":{"type":"string"}}`},
		{body("get", `{"type":"object","properties":{},"additionalProperties":false}`), `{}`, `error: body`, `"properties":{},`},
		{body("get", `{}`), `{}`, `error: body`, `"properties":{},`},
		{body("get", `{"properties":{"q":{}}}`), `{"q":1}`, `GET / application/json {"q":1}`},
		{body("post", `{"type":"object","properties":{}}`), `{"q":1}`, `POST / application/json {"q":1}`},
	} {
		doc := openAPIDoc(`"x-fields":{"id":{"readOnly":true},"n":{"type":"integer"}},"/":{` + c[0] + `}`)
		tool := check.Must(toolmux.OpenAPITools(t.Context(), "api", toolmux.OpenAPIConfig{Data: doc, BaseURL: base}))(t)[0]
		webWant(t, c[0], webCall(t, tool, `{"body":`+c[1]+`}`), c[2])
		check.Holds(t, string(tool.Info().InputSchema), c[3])
	}
}

func TestOpenAPISkipsValidationIfAsked(t *testing.T) {
	tools := openAPILoad(t, toolmux.OpenAPIConfig{Spec: openAPIPets, BaseURL: webServer(t, webEcho) + "?v=1", SkipValidation: true})
	for _, c := range [][3]string{
		{"listPets", `{"limit":0,"other":"a&b"}`, "GET /pets?v=1&limit=0&other=a%26b"},
		{"addPet", `{"body":{"name":1}}`, `POST /pets?v=1 application/json {"name":1}`},
		{"listPets", `{"v":2}`, `error: "v" is fixed`},
		{"delete_pets_id", `{"id":".."}`, "error: is part of the path"},
		{"delete_pets_id", `{}`, `error: "id" is required`},
	} {
		webWant(t, c[0]+c[1], webCall(t, tools[c[0]], c[1]), c[2])
	}
}

func TestOpenAPIOperationsWithTheirOwnServers(t *testing.T) {
	type config = toolmux.OpenAPIConfig
	host := func(name string) string {
		return webServer(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, strings.TrimSpace(name+r.RequestURI+" "+r.Header.Get("X-Key")+r.Header.Get("Authorization")))
		})
	}
	api, uploads, staging := host("api"), host("uploads"), host("staging")
	doc := fmt.Appendf(nil, `{"openapi":"3.0.3","servers":[{"url":"%s/v1"}],"paths":{"/a":{"get":{"operationId":"get"},
		"put":{"operationId":"newer","servers":[{"url":"%[1]s/v2"}]},"post":{"operationId":"upload","servers":[{"url":"%s/up/"}]}}}}`, api, uploads)
	key, refused := map[string]string{"X-Key": "k"}, "error: a server of its own, "+uploads+"/up; to allow that one, name it in servers"
	for i, c := range []struct {
		config             config
		get, newer, upload string
	}{
		{config{}, "api/v1/a", "api/v2/a", "uploads/up/a"},
		{config{Headers: key}, "api/v1/a k", "api/v2/a k", refused},
		{config{Token: "t"}, "api/v1/a Bearer t", "api/v2/a Bearer t", refused},
		{config{BaseURL: staging + "/x/v1?q=1"}, "staging/x/v1/a?q=1", "staging/x/v2/a?q=1", refused},
		{config{Headers: key, BaseURL: api + "/v1", Servers: map[string]string{uploads: uploads}}, "api/v1/a k", "api/v2/a k", "uploads/up/a k"},
		{config{Token: "t", Servers: map[string]string{uploads + "/up/": staging}}, "api/v1/a Bearer t", "api/v2/a Bearer t", "staging/a Bearer t"},
	} {
		c.config.Data = doc
		tools := openAPILoad(t, c.config)
		for id, want := range map[string]string{"get": c.get, "newer": c.newer, "upload": c.upload} {
			webWant(t, fmt.Sprint(i, id), webCall(t, tools[id], `{}`), want)
		}
	}
	webWant(t, "nothing is left", openAPINames(t, config{Data: doc, BaseURL: staging, Operations: []string{"upload"}}), refused)
}

func TestOpenAPISecuritySchemes(t *testing.T) {
	base := webServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("fail") {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, strings.Join(slices.Concat([]string{r.RequestURI}, r.Header["Authorization"], r.Header["X-Key"], r.Header["Cookie"]), " "))
	})
	const schemes = `"header":{"type":"apiKey","in":"header","name":"X-Key"},"query":{"type":"apiKey","in":"query","name":"key"},
		"cookie":{"type":"apiKey","in":"cookie","name":"sid"},"basic":{"type":"http","scheme":"basic"},"jwt":{"type":"http","scheme":"Bearer"},
		"oauth":{"type":"oauth2"},"BearerToken":{"type":"apiKey","in":"header","name":"authorization"},"tls":{"type":"mutualTLS"}`
	load := func(security, token string, named map[string]string) ([]toolmux.Tool, error) {
		return toolmux.OpenAPITools(t.Context(), "api", toolmux.OpenAPIConfig{BaseURL: base, Token: token, Security: named, SkipValidation: true,
			Data: []byte(`{"openapi":"3.1.0","security":[{"header":[]}],"components":{"securitySchemes":{` + schemes + `}},
				"paths":{"/":{"get":{` + security + `"parameters":[{"name":"key","in":"query"},{"name":"x-key","in":"header"}]}}}}`)})
	}
	for _, c := range []struct {
		security, token string
		named           map[string]string
		args, want      string
	}{
		{"", "t", nil, `{}`, "/ t"},
		{`[]`, "t", nil, `{}`, "/"},
		{`[{},{"query":[]}]`, "a&b", nil, `{}`, "/?key=a%26b"},
		{`[{"query":[]}]`, "t", nil, `{"key":"mine"}`, `error: "key" is fixed`},
		{`{"query":[]}`, "t", nil, `{}`, "/?key=t"},
		{`["query"]`, "t", nil, `{}`, "/?key=t"},
		{`[{"cookie":[]}]`, "a;b", nil, `{}`, "/ sid=a%3Bb"},
		{`[{"basic":[]},{"jwt":[]}]`, "t\n", nil, `{}`, "/ Bearer t"},
		{`[{"jwt":[]},{"basic":[]}]`, "me:pw", nil, `{}`, "/ Basic bWU6cHc="},
		{`[{"basic":[]}]`, "t", nil, `{}`, "/ Basic dDo="},
		{`[{"oauth":[],"jwt":[],"tls":[]}]`, "Bearer t", nil, `{}`, "/ Bearer t"},
		{`[{"BearerToken":[]}]`, "t", nil, `{}`, "/ Bearer t"},
		{`[{"jwt":[]},{"query":[],"header":[]}]`, "t", map[string]string{"query": "q"}, `{}`, "/?key=q t"},
		{`[{"jwt":[]}]`, "", map[string]string{"query": "q"}, `{}`, "/"},
		{"", "a\nb", nil, `{}`, "error: holds a line break"},
		{`[{"query":[],"basic":[]}]`, "me:password", map[string]string{"query": "query/secret"}, `{"fail":1}`,
			"error: /?fail=1&key={{query key}} {{header Authorization}}"},
	} {
		if c.security != "" {
			c.security = `"security":` + c.security + ","
		}
		webWant(t, c.security, webCall(t, check.Must(load(c.security, c.token, c.named))(t)[0], c.args), c.want)
	}
	tools := check.Must(load(`"security":[{"query":[],"header":[]}],`, "t", map[string]string{"header": "h"}))(t)
	check.Equal(t, string(tools[0].Info().InputSchema), `{"type":"object","properties":{},"additionalProperties":false}`)
	_, err := load(`"security":[{"query":[],"header":[]}],`, "t", nil)
	check.Holds(t, err, `one token can't serve its security schemes, ["query" "header"]`)
}

func TestSwagger(t *testing.T) {
	base := webServer(t, webEcho)
	doc := strings.Replace(string(check.Must(os.ReadFile("testdata/openapi/swagger.yaml"))(t)), "example.com", strings.TrimPrefix(base, "http://"), 1)
	tools := openAPILoad(t, toolmux.OpenAPIConfig{Data: []byte(doc), Token: "k"})
	for _, c := range [][3]string{
		{"list", `{"csv":[1,2],"multi":["a","b"],"tsv":["a","b"],"Color":["r","g"],"limit":1}`, "GET /v1/pets?limit=1&csv=1,2&multi=a&multi=b&tsv=a%09b k r|g"},
		{"list", `{"limit":0}`, "error: limit"},
		{"list", `{"csv":["a"]}`, "error: csv"},
		{"add", `{"body":{"name":"a","owner":null,"port":80}}`, `POST /v1/pets k application/json {"name":"a","owner":null,"port":80}`},
		{"add", `{"body":{"name":null}}`, "error: name"},
		{"add", `{}`, "error: body"},
		{"rename", `{"id":1,"body":{"name":"a b","tags":["x","y"]}}`, "POST /v1/pets/1 k application/x-www-form-urlencoded name=a%20b&tags=x,y"},
		{"rename", `{"id":1,"body":{}}`, "error: name"},
		{"restore", `{"id":1,"body":"data:;base64,R0lG"}`, "PUT /v1/pets/1 k application/x-tar GIF"},
	} {
		webWant(t, c[0]+c[1], webCall(t, tools[c[0]], c[1]), c[2])
	}
	// The parts go in the document's order, since some servers want the file last.
	sent := webCall(t, tools["upload"], `{"body":{"photo":"data:image/gif;name=a.gif;base64,R0lG","caption":"Rex"}}`)
	_, afterCaption, _ := strings.Cut(sent, "Rex")
	check.Holds(t, afterCaption, `name="photo"; filename="a.gif"`, "image/gif\r\n\r\nGIF")
	exportCheck(t, slices.Collect(maps.Values(tools))...)
}

func TestOpenAPIShortensHugeSchemas(t *testing.T) {
	var fields []string
	for i := range 100 {
		fields = append(fields, fmt.Sprintf(`"f%d":{"description":%q,"properties":{"code":{"type":"string","maxLength":2}}}`, i, strings.Repeat("Words. ", 250)))
	}
	config := toolmux.OpenAPIConfig{BaseURL: webServer(t, webEcho), Data: openAPIDoc(
		`"/":{"put":{"requestBody":{"content":{"application/json":{"schema":{"properties":{` + strings.Join(fields, ",") + `}}}}}}}`)}
	tk, search, _ := searchKit(t, toolmux.Options{Config: &toolmux.Config{OpenAPI: map[string]toolmux.OpenAPIConfig{"api": config}}})
	tool := tk.Tools()[0]
	if listed := string(tool.Info().InputSchema); len(listed) > 16<<10 || !strings.Contains(listed, `"f99":`) || strings.Contains(listed, "maxLength") {
		t.Errorf("it lists %d bytes: %.200s", len(listed), listed)
	}
	webWant(t, "valid", webCall(t, tool, `{"body":{"f9":{"code":"ab"}}}`), `PUT / application/json {"f9":{"code":"ab"}}`)
	webWant(t, "invalid", webCall(t, tool, `{"body":{"f9":{"code":"abc"}}}`), "invalid arguments: body.f9.code: must have at most 2 characters, not 3")

	reply, _ := searchFor(t, search, `{"name":"api_put"}`)
	config.MaxSchemaBytes = -1
	if whole := openAPILoad(t, config)["put"].Info().InputSchema; len(whole) < 170_000 || string(whole) != string(reply.Tools[0].InputSchema) {
		t.Errorf("the whole has %d bytes, and search_tools gave %d", len(whole), len(reply.Tools[0].InputSchema))
	}
}

func FuzzOpenAPI(f *testing.F) {
	pets, _ := os.ReadFile(openAPIPets)
	f.Add(pets)
	swagger, _ := os.ReadFile("testdata/openapi/swagger.yaml")
	f.Add(swagger)
	f.Add(openAPIDoc(`"/{a}":{"put":{"parameters":[null],"requestBody":{"content":{"text/xml":null}}}},"/b":null`))
	f.Fuzz(func(t *testing.T, data []byte) {
		openAPINames(t, toolmux.OpenAPIConfig{Data: data, BaseURL: "http://127.0.0.1", Token: "t", Operations: []string{"*"}})
	})
}

func BenchmarkOpenAPITools(b *testing.B) {
	for _, size := range []int{10, 1000, 10000} {
		paths := make([]string, size)
		for i := range paths {
			paths[i] = fmt.Sprintf(`"/p%d/{id}":{"post":{"requestBody":{"content":{"application/json":{"schema":{"properties":{"a":{"type":"string"}}}}}}}}`, i)
		}
		config := toolmux.OpenAPIConfig{Data: openAPIDoc(strings.Join(paths, ",")), BaseURL: "http://127.0.0.1"}
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				openAPILoad(b, config)
			}
		})
	}
}
