package toolmux

import (
	"encoding/json"
	"errors"
	"time"
)

// HTTPConfig describes an HTTP endpoint as a tool.
type HTTPConfig struct {
	Description string            `json:"description" config:"literal"`
	Method      string            `json:"method"`
	URL         string            `json:"url"`
	Headers     map[string]string `json:"headers"`
	InputSchema json.RawMessage   `json:"inputSchema"`
	Timeout     time.Duration     `json:"timeout"`
}

// HTTPTool makes a tool of an HTTP endpoint.
func HTTPTool(name string, config HTTPConfig) (Tool, error) { return nil, errors.ErrUnsupported }
