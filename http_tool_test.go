package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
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
	t.Setenv("WEB_KEY", "k${HOME}")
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
		{config{Headers: map[string]string{"x-key": "${WEB_KEY}\n"}}, `{}`, "GET / k${HOME}"},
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
		if webWant(t, method, webCall(t, tool, `{}`), "HTTP 200 OK"); calls.Load() != 3 {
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
		"WEB_NO_SUCH is not set":   {URL: base, Headers: map[string]string{"A": "secret ${WEB_NO_SUCH}"}},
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
