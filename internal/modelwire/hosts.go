package modelwire

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/toolmux/toolmux/internal/httpx"
)

// isOpenAI reports whether host is OpenAI's own, or that of one of its regions.
func isOpenAI(host string) bool { return strings.HasSuffix("."+host, ".api.openai.com") }

// azureOpenAI matches the hosts of Azure's OpenAI service, and not those of machines that Azure rents out.
var azureOpenAI = regexp.MustCompile(`\.((openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)|api\.cognitive\.microsoft\.com)$`)

// openAIHeader returns how a host that speaks one of OpenAI's APIs takes a key.
func openAIHeader(host string) func(key string) map[string]string {
	return func(key string) map[string]string {
		switch {
		case key == "":
			return nil
		case azureOpenAI.MatchString(host) && !strings.HasPrefix(key, "eyJ"): // an Entra token is a JWT, and stays a bearer token
			return map[string]string{"Api-Key": key}
		}
		return map[string]string{"Authorization": "Bearer " + key}
	}
}

// keyVariable returns the environment variable whose key belongs to the host of u.
func keyVariable(u *url.URL) string {
	switch host := strings.ToLower(u.Hostname()); {
	case u.Scheme != "https" || httpx.Port(u) != "443":
		return ""
	case isOpenAI(host):
		return "OPENAI_API_KEY"
	case host == "api.anthropic.com":
		return "ANTHROPIC_API_KEY"
	case host == "openrouter.ai":
		return "OPENROUTER_API_KEY"
	}
	return ""
}
