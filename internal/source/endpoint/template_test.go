package endpoint

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/check"
)

// Whatever the template and the value, the URL has the shape that it has for a plain value.
func FuzzTemplate(f *testing.F) {
	for _, value := range []string{"..", "a/../b", "@b.test", "a&b=c#d?e", "\r\n", "%2e%2e", "", "é{v}"} {
		f.Add("http://a.test/x/{v}/y?q={v}&k=1", value)
		f.Add("https://u:p@a.test:8/.{v}{w};z%2F", value)
	}
	f.Fuzz(func(t *testing.T, template, value string) {
		parsed, err := ParseTemplate(template)
		if err != nil {
			return
		}
		e := &Endpoint{Method: "GET", URL: parsed}
		inPath, inQuery := parsed.Placeholders()
		for _, name := range append(inPath, inQuery...) {
			e.Params = append(e.Params, Param{Arg: "v", Name: name, In: "path"})
		}
		build := func(value string) *url.URL {
			args, _ := json.Marshal(map[string]string{"v": value})
			req, err := e.request(t.Context(), args, nil)
			if err != nil {
				return nil
			}
			u, err := url.Parse(req.URL.String())
			if err != nil {
				t.Fatal(err)
			}
			return u
		}
		plain, got := build("x"), build(value)
		if plain == nil || got == nil {
			return
		}
		if got.Scheme != plain.Scheme || got.Host != plain.Host || got.Fragment != "" {
			t.Errorf("%s left %s", got, plain)
		}
		for _, mark := range []string{"/", "&", "=", "?", ";", " ", "\n"} {
			if strings.Count(got.RequestURI(), mark) != strings.Count(plain.RequestURI(), mark) {
				t.Errorf("%s has another %q than %s", got, mark, plain)
			}
		}
		if strings.Contains(got.Path+"/", "/../") && !strings.Contains(plain.Path+"/", "/../") {
			t.Errorf("%s climbs", got)
		}
	})
}

func TestALongNameIsNotRepeatedWithoutEnd(t *testing.T) {
	field := `{"` + strings.Repeat("k", 10_000) + `":[` + strings.Repeat("0,", 2000) + `0]}`
	deep := Param{Arg: "a", Name: "a", In: "query", Style: Style{Name: "deepObject"}}
	for name, c := range map[string]struct {
		endpoint Endpoint
		args     string
		refused  bool
	}{
		"query":           {Endpoint{}, field, true},
		"deepObject":      {Endpoint{Params: []Param{deep}, Body: Body{Encoding: JSON}}, `{"a":` + field + `}`, true},
		"form":            {Endpoint{Body: Body{Encoding: Form}}, field, true},
		"multipart":       {Endpoint{Body: Body{Encoding: Multipart, Arg: "a"}}, `{"a":` + field + `}`, true},
		"JSON":            {Endpoint{Body: Body{Encoding: JSON}}, field, false},
		"JSON, as a part": {Endpoint{Body: Body{Encoding: JSON, Arg: "a"}}, `{"a":` + field + `}`, false},
	} {
		c.endpoint.URL = check.Must(ParseTemplate("http://a.test/"))(t)
		if _, err := c.endpoint.request(t.Context(), json.RawMessage(c.args), nil); (err != nil) != c.refused {
			t.Errorf("%s: %v", name, err)
		}
	}
}
