package toolmux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
)

// Login signs in to a remote server anew, and stores the token in opts.TokenDir. A
// source in the state [StateNeedsAuth] takes it up, in another process too.
//
// opts.WaitFor gets a [RequestAuthorization] with the URL to open in a browser. It may
// accept at once. If it waits, its context ends when the browser has come back.
// Login reports false, and no error, if the server has no sign-in for a person.
func Login(ctx context.Context, name string, server ServerConfig, opts *LoadOptions) (signedIn bool, err error) {
	once := *cmp.Or(opts, &LoadOptions{})
	once.freshSignIn, once.Background, once.Retry, once.LockFile, server.Disabled = true, false, false, "", false
	switch {
	case server.Command != "":
		return false, fmt.Errorf("server %q is a local command, and only a remote server has a sign-in", name)
	case once.WaitFor == nil:
		return false, errors.New("signing in needs LoadOptions.WaitFor")
	case once.tokenDir() == "":
		return false, errors.New("there is no folder for tokens: set HOME, or LoadOptions.TokenDir")
	}
	source, err := LoadMCP(ctx, map[string]ServerConfig{name: server}, &once)
	if err != nil {
		return false, err
	}
	defer source.Close()
	if err := source.Status()[name].Err; err != nil {
		return false, err
	}
	if account := source.tk.snapshot().servers[0].Account; account != nil {
		return account.SignIn(ctx)
	}
	return false, nil
}

func (o *LoadOptions) tokenDir() string {
	if dir, err := os.UserConfigDir(); o.TokenDir == "" && err == nil {
		return filepath.Join(dir, "toolmux", "tokens")
	}
	return o.TokenDir
}

// signIn returns nil for a server that has its own Authorization header, or must not sign in.
func (o *LoadOptions) signIn(link *upstream.Config, oauth *OAuthConfig) *signin.Config {
	oauth = cmp.Or(oauth, &OAuthConfig{})
	if oauth.Disabled || link.Header.Get("Authorization") != "" {
		return nil
	}
	config := &signin.Config{
		Dir: o.tokenDir(), Fresh: o.freshSignIn,
		ClientID: oauth.ClientID, ClientSecret: oauth.ClientSecret, ClientMetadataURL: oauth.ClientMetadataURL,
		ClientCredentials: oauth.ClientCredentials, Scopes: oauth.Scopes, RedirectURL: oauth.RedirectURL,
	}
	if o.WaitFor != nil {
		config.Open = func(ctx context.Context, url string) (err error) {
			defer func() { // it runs on a goroutine of the link's, where a panic would end the program
				if v := recover(); v != nil {
					err = fmt.Errorf("WaitFor panicked: %v", v)
				}
			}()
			answer, err := o.WaitFor(ctx, Request{Kind: RequestAuthorization, Message: fmt.Sprintf("Sign in to the MCP server %q.", link.Name), URL: url})
			if err == nil && answer.Action != Accept {
				err = errors.New("the sign-in was declined")
			}
			return err
		}
	}
	return config
}
