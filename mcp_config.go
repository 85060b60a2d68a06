package toolmux

import "time"

// ServerConfig says how to reach one MCP server: by Command or by URL. Its values
// are used as they are; [ReadConfig] has already expanded variables in them.
type ServerConfig struct {
	Command       string
	Args          []string
	Dir           string
	Env           map[string]string
	InheritEnv    []string // the host's variables that the child gets besides the usual few
	InheritAllEnv bool

	URL     string
	Headers map[string]string
	SSE     bool         // speak HTTP+SSE at once; otherwise it is the fallback
	OAuth   *OAuthConfig // nil signs in as the server asks

	Disabled        bool
	Timeout         time.Duration // for connect and list together; default 30 s
	CallTimeout     time.Duration // a call's longest silence; default 5 minutes, or Timeout if longer
	IdleTimeout     time.Duration // with a lock file, stop the server after this long without a call
	Prefix          *string       // replaces the server's name in tool names; "" drops it
	ProtocolVersion string        // default: the newest that the server speaks

	// Tools filters tools by their original names. Any true makes it an allow-list.
	Tools map[string]bool

	// Err is what is wrong with this entry of a config file. It fails this server alone.
	Err error
}

// OAuthConfig says how to sign in to a remote server.
type OAuthConfig struct {
	Disabled          bool     `json:"disabled"`
	ClientID          string   `json:"clientId"` // default: register with the authorization server
	ClientSecret      string   `json:"clientSecret"`
	ClientCredentials bool     `json:"clientCredentials"` // sign in as the client, with no person
	Scopes            []string `json:"scopes"`
	RedirectURL       string   `json:"redirectUri"`
}
