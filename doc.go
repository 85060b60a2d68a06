// Package toolmux puts MCP servers, agent skills, Go functions, HTTP endpoints,
// builtin tools and A2A agents behind one Tool interface, and serves the union.
package toolmux
