package endpoint

import (
	"errors"
	"net/url"
	"strings"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// refusal describes a failure, less any key that the server repeats in it.
func (c *Client) refusal(r *Response, e *Endpoint, retryAfter string) error {
	body, _ := r.Text()
	if retryAfter != "" {
		body += "\nRetry-After: " + retryAfter
	}
	if c.hide != nil {
		body = c.hide.Replace(body)
	}
	body = c.secrets(e).SparingRedactor().Replace(body)
	if len(body) > maxErrorBody {
		body = textfile.Head(body, maxErrorBody) + "\n[cut]"
	}
	return errors.New(strings.TrimSpace(r.Status + "\n" + strings.TrimSpace(strings.ToValidUTF8(body, "\uFFFD"))))
}

func (c *Client) secrets(e *Endpoint) *httpx.Secrets {
	var secrets httpx.Secrets
	for _, k := range e.Keys {
		_, password, _ := strings.Cut(k.Value, ":")
		for _, form := range []string{k.text(), escapeAll(k.text()), k.Value, password} {
			secrets.Add(k.In, k.Name, form)
		}
	}
	t := e.URL
	secrets.AddURL(&url.URL{User: t.origin.User})
	for _, p := range t.segments {
		for i := 0; i < len(p); i += 2 {
			if !strings.Contains(t.Public, p[i]) {
				secrets.AddPath(p[i])
			}
		}
	}
	for name, lines := range c.header {
		if !strings.HasPrefix(name, "Accept") && !strings.HasSuffix(name, "-Version") && name != "Content-Type" && name != "User-Agent" {
			secrets.Add("header", name, lines[0])
		}
	}
	for _, p := range t.pairs {
		name, value, _ := strings.Cut(p[0], "=")
		decoded, _ := url.QueryUnescape(value)
		secrets.Add("query", name, value)
		secrets.Add("query", name, decoded)
	}
	return &secrets
}
