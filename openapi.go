package toolmux

import (
	"context"
	"errors"
)

// OpenAPIConfig names an OpenAPI document.
type OpenAPIConfig struct {
	Spec    string            `json:"spec" config:"path"`
	BaseURL string            `json:"baseUrl"`
	Headers map[string]string `json:"headers"`
}

// OpenAPITools makes a tool of each operation of a document.
func OpenAPITools(ctx context.Context, name string, config OpenAPIConfig) ([]Tool, error) {
	return nil, errors.ErrUnsupported
}
