package httpx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/toolmux/toolmux/internal/sys/budget"
)

// ErrTooLarge says that a body is over its limit.
var ErrTooLarge = errors.New("the response is too large")

// ReadAll reads r to its end, or fails with [ErrTooLarge] once it has passed limit bytes.
func ReadAll(r io.Reader, limit int64) ([]byte, error) {
	return ReadBody(context.Background(), &http.Response{Body: io.NopCloser(r), ContentLength: -1}, limit, &budget.Hold{})
}

// ReadResult is [ReadBody] for the result of a tool, within the budget of the call of ctx.
func ReadResult(ctx context.Context, resp *http.Response, limit int64) ([]byte, error) {
	room := budget.ForResult(ctx)
	defer room.Release()
	return ReadBody(ctx, resp, limit, &room)
}

// ReadBody is [ReadAll] for a response, which it reads only as the hold has room. The caller releases that.
func ReadBody(ctx context.Context, resp *http.Response, limit int64, room *budget.Hold) (data []byte, err error) {
	switch {
	case resp.Request != nil && resp.Request.Method == http.MethodHead: // it has a length, and no body
	case resp.ContentLength > limit:
		err = &http.MaxBytesError{}
	case resp.ContentLength > 0:
		data, err = room.ReadAll(ctx, resp.Body, resp.ContentLength)
	default:
		data, err = room.ReadAll(ctx, http.MaxBytesReader(nil, resp.Body, limit), -1)
	}
	if err == nil {
		return data, nil
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, limit)
	}
	return nil, Error(err)
}
