package bearer

import (
	"context"
	"fmt"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

// SignsInBrowsers reports whether the gate has a client at its issuer, with which a
// browser can show whose it is. A nil gate has none.
func (g *Gate[C]) SignsInBrowsers() bool { return g != nil && g.oidc != nil && g.oidc.ClientID != "" }

// SignInPage returns the issuer's page that sends a browser back to redirect with a code.
func (g *Gate[C]) SignInPage(ctx context.Context, redirect, state, verifier string) (string, error) {
	client, err := g.client(ctx, redirect)
	if err != nil {
		return "", err
	}
	return client.AuthCodeURL(state, oauth2.S256ChallengeOption(verifier)), nil
}

// IdentifyCode returns the caller who has signed in at the page of [Gate.SignInPage].
func (g *Gate[C]) IdentifyCode(ctx context.Context, redirect, code, verifier string) (C, error) {
	var nobody C
	client, err := g.client(ctx, redirect)
	if err != nil {
		return nobody, err
	}
	tokens, err := client.Exchange(g.issuer.withClient(ctx), code, oauth2.VerifierOption(verifier))
	if err != nil {
		return nobody, fmt.Errorf("trading the code for an ID token: %w", err)
	}
	idToken, _ := tokens.Extra("id_token").(string)
	verified, err := g.issuer.Verify(ctx, idToken, g.oidc.ClientID)
	if err != nil {
		return nobody, fmt.Errorf("checking the ID token: %w", err)
	}
	return g.callerOf(verified), nil
}

func (g *Gate[C]) client(ctx context.Context, redirect string) (*oauth2.Config, error) {
	provider, err := g.issuer.currentKeys()
	if err == nil && provider.Endpoint().AuthURL == "" { // the config has named its keys, so it has not been looked up
		provider, err = g.issuer.discover(g.issuer.withClient(ctx))
	}
	if err != nil {
		return nil, err
	}
	endpoint := provider.Endpoint()
	if g.oidc.ClientSecret == "" {
		endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	return &oauth2.Config{ClientID: g.oidc.ClientID, ClientSecret: g.oidc.ClientSecret, Endpoint: endpoint, RedirectURL: redirect, Scopes: []string{oidc.ScopeOpenID}}, nil
}
