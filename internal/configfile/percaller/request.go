package percaller

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"

	"github.com/toolmux/toolmux/internal/httpx"
)

// ExpandHeader replaces the marks in the value of a header, which must stay one line.
func (values *Values) ExpandHeader(name, text string) (string, error) {
	return values.expand(text, func(v Variable, value string) (string, error) {
		value = strings.TrimSpace(value)
		if strings.ContainsFunc(value, unicode.IsControl) {
			return "", fmt.Errorf("${%s} is sent as %s, so it can't hold a line break or another control character", v, name)
		}
		if strings.EqualFold(name, "Cookie") && strings.Contains(value, ";") {
			return "", fmt.Errorf("${%s} is part of a cookie, so it can't hold a semicolon", v)
		}
		return value, nil
	})
}

// Redactor returns what hides the caller's values of the variables, also as a URL spells them.
func (values *Values) Redactor(variables []Variable) *strings.Replacer {
	var secrets httpx.Secrets
	for _, v := range variables {
		kind, name, _ := strings.Cut(string(v), ":")
		value, _ := values.Get(v) // one that is missing is never sent
		escaped := url.QueryEscape(value)
		for _, spelling := range []string{value, escaped, strings.ReplaceAll(escaped, "+", "%20")} {
			secrets.Add(kind, name, spelling)
		}
	}
	return secrets.Redactor()
}

// Refuse returns an error if a setting that is needed before there is a caller has a caller's variable.
func Refuse(key, text string) error {
	if variables := In(text); variables != nil {
		return fmt.Errorf("%s is the same for every caller, so it can't hold ${%s}", key, variables[0])
	}
	return nil
}
