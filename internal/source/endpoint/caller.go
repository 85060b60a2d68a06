package endpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"

	"github.com/toolmux/toolmux/internal/configfile/percaller"
)

// CallAs is [Client.Call] with a caller's values in the URL, the headers and the keys. They are filled in
// before the arguments are, so no argument can ask for one.
func (c *Client) CallAs(ctx context.Context, values *percaller.Values, e *Endpoint, args json.RawMessage) (*Response, error) {
	texts := e.URL.texts()
	for _, lines := range c.header {
		texts = append(texts, lines[0])
	}
	for _, key := range e.Keys {
		texts = append(texts, key.Value)
	}
	variables := percaller.In(texts...)
	if variables == nil {
		return c.Call(ctx, e, args)
	}
	client, endpoint := *c, *e
	client.header, client.hide = http.Header{}, values.Redactor(variables)
	for name, lines := range c.header {
		line, err := values.ExpandHeader(name, lines[0])
		if err != nil {
			return nil, err
		}
		client.header.Set(name, line)
	}
	var err error
	endpoint.Keys = slices.Clone(e.Keys)
	for i, key := range e.Keys {
		endpoint.Keys[i].Value, err = values.ExpandHeader(key.Name, key.Value)
		if err != nil {
			return nil, err
		}
	}
	endpoint.URL, err = e.URL.filledFor(values)
	if err != nil {
		return nil, err
	}
	resp, err := client.Call(ctx, &endpoint, args)
	if err != nil && client.hide.Replace(err.Error()) != err.Error() { // such as a host that was not found
		err = errors.New(client.hide.Replace(err.Error()))
	}
	return resp, err
}

// texts returns the parts of the URL that may have a caller's variables.
func (t *Template) texts() []string {
	return append(slices.Concat(slices.Concat(t.segments, t.pairs)...), t.origin.Host, t.origin.User.String())
}

var hostLabel = regexp.MustCompile(`^[A-Za-z0-9-]+$`)

// filledFor returns the template with a caller's values in it.
func (t *Template) filledFor(values *percaller.Values) (*Template, error) {
	for _, variable := range percaller.In(t.origin.Host) {
		if value, err := values.Get(variable); err == nil && !hostLabel.MatchString(value) {
			return nil, fmt.Errorf("${%s} is part of a host's name, so it can hold only letters, digits and hyphens", variable)
		}
	}
	text, err := values.ExpandURL(t.origin.String())
	if err != nil {
		return nil, err
	}
	origin, err := url.Parse(text)
	if err != nil {
		return nil, errors.New("with the caller's values, the URL is malformed")
	}
	filled := *t
	filled.origin = *origin
	filled.segments, err = fillPatterns(t.segments, values)
	if err != nil {
		return nil, err
	}
	for i, segment := range filled.segments {
		if segment[0] != t.segments[i][0] && changesPath(segment[0]) {
			return nil, fmt.Errorf(`${%s} is part of the path, so it can't have "." or ".." as a step`, percaller.In(t.segments[i][0])[0])
		}
	}
	filled.pairs, err = fillPatterns(t.pairs, values)
	return &filled, err
}

func fillPatterns(patterns []pattern, values *percaller.Values) (filled []pattern, err error) {
	for _, p := range patterns {
		p = slices.Clone(p)
		for i := 0; i < len(p); i += 2 {
			p[i], err = values.ExpandURL(p[i])
			if err != nil {
				return nil, err
			}
		}
		filled = append(filled, p)
	}
	return filled, nil
}
