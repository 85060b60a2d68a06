package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
)

func TestEachUserHasTheirOwnNotes(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Config: check.Must(toolmux.ReadConfig("../toolmux.jsonc"))(t)})
	users := map[string]user{"ann": {"secret", []string{"notes/*"}}, "bob": {"other", []string{"notes/list"}}}
	site := httptest.NewServer(check.Must(newService(tk, users))(t))
	t.Cleanup(site.Close)

	signIn := func(name, password string) (*mcp.ClientSession, error) {
		request := check.Must(http.NewRequest(http.MethodPost, site.URL+"/login", nil))(t)
		request.SetBasicAuth(name, password)
		response, err := site.Client().Do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		token := "none"
		if response.StatusCode == http.StatusOK {
			token = string(check.Must(io.ReadAll(response.Body))(t))
		}
		client := oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token}))
		return mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: site.URL + "/mcp", HTTPClient: client}, nil)
	}
	call := func(session *mcp.ClientSession, tool string, args any) any {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
		if err != nil {
			return err
		}
		return result.StructuredContent
	}

	_, err := signIn("ann", "other")
	check.Holds(t, err, "Unauthorized")
	ann, bob := check.Must(signIn("ann", "secret"))(t), check.Must(signIn("bob", "other"))(t)
	defer ann.Close()
	defer bob.Close()
	check.Same(t, call(ann, "notes_add", map[string]string{"text": "Ann's"}), "map[notes:[Ann's]]")
	check.Same(t, call(bob, "notes_list", nil), "map[notes:[]]")
	check.Holds(t, call(bob, "notes_add", map[string]string{"text": "Bob's"}), "unknown tool")
	check.Same(t, call(ann, "notes_list", nil), "map[notes:[Ann's]]")
}
