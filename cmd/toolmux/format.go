package main

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver for a postgres:// store

	"github.com/toolmux/toolmux"
)

// count returns "1 tool" or "2 tools".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// shortCount rounds an estimate, so that it does not pass for an exact count.
func shortCount(n int) string {
	switch {
	case n < 995:
		return fmt.Sprint((n + 5) / 10 * 10)
	case n < 9950:
		return fmt.Sprintf("%.1fk", float64(n)/1000)
	}
	return fmt.Sprintf("%.0fk", float64(n)/1000)
}

func shortDuration(d time.Duration) string {
	switch {
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.2f ms", d.Seconds()*1000)
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < 2*time.Minute && d%time.Second == 0:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d < 2*time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	}
	return fmt.Sprintf("%.0f days", d.Hours()/24)
}

func progressText(p toolmux.Progress) string {
	text := fmt.Sprint(p.Progress)
	if p.Total > 0 {
		text = fmt.Sprintf("%.0f%%", 100*p.Progress/p.Total)
	}
	return oneLine(text + " " + p.Message)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func indent(text string) string {
	return strings.ReplaceAll(clean(strings.TrimSpace(text)), "\n", "\n    ")
}

// indentJSON returns text that is not JSON as it is.
func indentJSON(value []byte) string {
	var b bytes.Buffer
	if json.Indent(&b, value, "", "  ") != nil {
		return string(value)
	}
	return b.String()
}
