package toolmux

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/toolmux/toolmux/internal/textfile"
)

// BuiltinOptions configures [Builtins].
type BuiltinOptions struct {
	Root  string          `json:"root" config:"path"`
	Tools map[string]bool `json:"tools"`
}

// Builtins returns the builtin tools.
func Builtins(opts BuiltinOptions) ([]Tool, error) { return nil, errors.ErrUnsupported }

const hintsReads = `{"readOnlyHint":true,"openWorldHint":false}`

// ownTool is nativeTool for this package's own types, which have schemas.
func ownTool[In, Out any](info ToolInfo, fn func(context.Context, In) (Out, error)) Tool {
	tool, err := nativeTool(info, fn)
	if err != nil {
		panic(fmt.Sprintf("toolmux: tool %q: %v", info.Name, err))
	}
	return tool
}

func pageResult(text string, offset int) (*Result, error) {
	page, err := textfile.Page(text, offset)
	if err != nil {
		return nil, err
	}
	return TextResult(page), nil
}

// imageResult returns nil unless data is an image of a kind that models take.
func imageResult(data []byte) *Result {
	switch kind := http.DetectContentType(data); kind {
	case "image/png", "image/jpeg", "image/gif", "image/webp":
		return NewResult(Content{Type: "image", MIMEType: kind, Data: data})
	}
	return nil
}
