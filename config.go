package toolmux

// Config is what a config file holds. Every part is optional.
type Config struct {
	MCPServers map[string]ServerConfig
	Skills     []string
	Builtins   *BuiltinOptions
	HTTP       map[string]HTTPConfig
	OpenAPI    map[string]OpenAPIConfig
	Agents     map[string]AgentConfig
	LLM        *LLMConfig
	MCPServer  *MCPServeConfig
	A2A        *A2AConfig
	Auth       *AuthConfig
}
