// Package ctxvalues joins the lifetime of one context to the values of another.
package ctxvalues

import "context"

// From returns a context that ends with ctx, and looks for a value in values before it does in ctx.
func From(ctx, values context.Context) context.Context {
	return joined{ctx, context.WithoutCancel(values)}
}

type joined struct {
	context.Context
	values context.Context
}

func (c joined) Value(key any) any {
	if v := c.values.Value(key); v != nil {
		return v
	}
	return c.Context.Value(key)
}
