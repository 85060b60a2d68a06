package endpoint

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
)

// A Key is a credential, and the place in a request where it goes.
type Key struct {
	In     string // "header", "query" or "cookie"
	Name   string
	Scheme string // such as "Bearer", to go before the value in a header; may be empty
	Value  string
}

// text returns the key as it is sent. A value that starts with its scheme is complete.
func (k Key) text() string {
	value := strings.TrimSpace(k.Value)
	switch first, _, spaced := strings.Cut(value, " "); {
	case k.Scheme == "" || spaced && strings.EqualFold(first, k.Scheme):
		return value
	case k.Scheme == "Basic":
		user, password, _ := strings.Cut(value, ":")
		value = base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
	}
	return k.Scheme + " " + value
}

// addKeys puts the keys in a request that has all else. No argument may have taken the place of one.
func addKeys(req *http.Request, keys []Key) error {
	for _, k := range keys {
		text := k.text()
		if strings.ContainsFunc(text, isControl) {
			return fmt.Errorf("the key for %q holds a line break or another control character", k.Name)
		}
		switch k.In {
		case "header":
			req.Header.Set(k.Name, text)
		case "cookie":
			if err := addCookies(req.Header, []pair{{escapeCookie(k.Name), escapeCookie(text)}}); err != nil {
				return err
			}
		default:
			if req.URL.Query().Has(k.Name) {
				return fmt.Errorf("the query parameter %q is fixed", k.Name)
			}
			req.URL.RawQuery = strings.TrimPrefix(req.URL.RawQuery+"&"+pair{escapeAll(k.Name), escapeAll(text)}.String(), "&")
		}
	}
	return nil
}
