package resources_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/gateway/resources"
)

func objects(field string, values ...string) (list []rawjson.Object) {
	for _, v := range values {
		list = append(list, rawjson.Object{{Name: field, Value: rawjson.Quote(v)}})
	}
	return list
}

func twoServers() *resources.Index {
	x := resources.NewIndex(&resources.Links{}, func(string) bool { return false })
	x.Add("a", objects("uri", "x:both", "toolmux:b:x:trick"), objects("uriTemplate", "db://rows/{id}"))
	x.Add("b", objects("uri", "x:both", "db://rows/listed"), objects("uriTemplate", "db://rows/{key}", "db://{table}/all", "db://views/{id}"))
	return x
}

func places(x *resources.Index, uri string) string {
	var found []string
	for _, p := range x.Find(uri) {
		found = append(found, p.Server+" "+p.URI)
	}
	return strings.Join(found, ", ")
}

func TestEachListedURILeadsToItsServer(t *testing.T) {
	x := twoServers()
	listed := strings.NewReplacer(`{"uri":`, "", `{"uriTemplate":`, "", `"}`, "", `"`, "").Replace(fmt.Sprintf("%s %s", x.Resources(), x.Templates()))
	if want := "[x:both,toolmux:a:toolmux:b:x:trick,toolmux:b:x:both,db://rows/listed] [db://rows/{id},toolmux:b:db://rows/{key},toolmux:b:db://{table}/all,db://views/{id}]"; listed != want {
		t.Errorf("got  %s\nwant %s", listed, want)
	}
	for uri, want := range map[string]string{
		"x:both": "a x:both", "toolmux:b:x:both": "b x:both", "toolmux:a:toolmux:b:x:trick": "a toolmux:b:x:trick", "db://rows/listed": "b db://rows/listed",
		"db://rows/7": "a db://rows/7", "toolmux:b:db://rows/7": "b db://rows/7", "db://views/7": "b db://views/7", "x:unknown": "a x:unknown, b x:unknown", "toolmux:c:x:both": "",
	} {
		if got := places(x, uri); got != want {
			t.Errorf("%s: got %q, want %q", uri, got, want)
		}
	}
}

func TestEachLinkLeadsBackToItsServer(t *testing.T) {
	x := twoServers()
	for _, c := range [][3]string{{"b", "x:new", "x:new"}, {"a", "x:new", "toolmux:a:x:new"}, {"b", "x:new", "x:new"}, {"b", "x:both", "toolmux:b:x:both"}, {"a", "toolmux:b:x", "toolmux:a:toolmux:b:x"}} {
		for _, form := range []string{`[{"type":"resource_link","uri":%q,"n":1.0}]`, `[{"role":"user","content":{"type":"resource_link","uri":%q}}]`} {
			if got, want := string(x.Relink(c[0], fmt.Appendf(nil, form, c[1]))), fmt.Sprintf(form, c[2]); got != want || places(x, c[2]) != c[0]+" "+c[1] {
				t.Errorf("got %s, which leads to %q; want %s", got, places(x, c[2]), want)
			}
		}
	}
}
