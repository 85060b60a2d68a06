package signin

import (
	"fmt"
	"html"
	"net/http"
)

// A page is what the portal shows.
type page struct {
	Title, Text string
	Form        bool // it asks for the caller's token
}

// show writes a page by hand, since html/template would make every program that links it megabytes larger.
func show(w http.ResponseWriter, status int, p page) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	fmt.Fprintf(w, `<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>%s</title>
<style>:root { color-scheme: light dark } body { font: 1rem/1.5 system-ui; max-width: 32rem; margin: 15vh auto; padding: 1rem } input, button { font: inherit }</style>
<h1>%[1]s</h1>
<p>%s</p>
`, html.EscapeString(p.Title), html.EscapeString(p.Text))
	if p.Form {
		fmt.Fprintln(w, `<form method="post"><label>Your own token for this gateway <input type="password" name="token" required></label> <button>Continue</button></form>`)
	}
}
