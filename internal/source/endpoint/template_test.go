package endpoint

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"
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
