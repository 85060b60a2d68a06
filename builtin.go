package toolmux

import "errors"

// BuiltinOptions configures [Builtins].
type BuiltinOptions struct {
	Root  string          `json:"root" config:"path"`
	Tools map[string]bool `json:"tools"`
}

// Builtins returns the builtin tools.
func Builtins(opts BuiltinOptions) ([]Tool, error) { return nil, errors.ErrUnsupported }
