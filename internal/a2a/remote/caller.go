package remote

import (
	"errors"
	"maps"
	"slices"

	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/httpx"
)

// sharedHeaders returns the headers that hold none of a caller's values. The card is read with these alone.
func sharedHeaders(headers map[string]string) map[string]string {
	shared := maps.Clone(headers)
	maps.DeleteFunc(shared, func(_, value string) bool { return percaller.In(value) != nil })
	return shared
}

// actAs makes the call's requests carry a caller's values.
func (c *call) actAs(values *percaller.Values) (err error) {
	variables := percaller.In(slices.Collect(maps.Values(c.config.Headers))...)
	if variables == nil {
		return nil
	}
	headers := map[string]string{}
	for name, value := range c.config.Headers {
		headers[name], err = values.ExpandHeader(name, value)
		if err != nil {
			return c.failure(err)
		}
	}
	own := *c.link
	own.client = httpx.WithHeaders(c.base, c.cardURL, headers)
	c.link, c.hide = &own, values.Redactor(variables)
	return nil
}

// failure is the agent's, and hides the caller's values too.
func (c *call) failure(err error) error {
	if c.hide != nil {
		err = errors.New(c.hide.Replace(err.Error()))
	}
	return c.Agent.failure(err)
}
