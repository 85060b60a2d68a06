package httpx

import (
	"net/http"
	"strconv"
	"time"
)

// RetryAfter returns how long a response asks its client to wait, up to a day, if it does ask.
func RetryAfter(header http.Header) (wait time.Duration, asked bool) {
	for _, h := range []struct {
		name string
		unit time.Duration
	}{{"Retry-After-Ms", time.Millisecond}, {"Retry-After", time.Second}} {
		if n, err := strconv.ParseFloat(header.Get(h.name), 64); err == nil && n >= 0 {
			return time.Duration(min(n*float64(h.unit), float64(24*time.Hour))), true
		}
	}
	if date, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return min(time.Until(date), 24*time.Hour), true
	}
	return 0, false
}
