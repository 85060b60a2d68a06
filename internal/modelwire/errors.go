package modelwire

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// An Error is a failure that a provider has reported.
type Error struct {
	Status  int // 0 inside a reply
	Code    string
	Message string

	param string // the member of the request that is at fault
}

func (e *Error) Error() string { return e.Message }

// A malformed error says that a reply is not of its style. Asking again won't help.
type malformed string

func (m malformed) Error() string { return "the reply is malformed: " + string(m) }

var errBrokeOff = errors.New("the reply broke off before its end")

// errorIn reads the error in a body or an event. Servers put it under "error" or at the top.
func errorIn(o rawjson.Object) *Error {
	if inner := o.Object("error"); inner != nil {
		o = inner
	}
	e := &Error{Code: cmp.Or(o.Text("code"), o.Text("type")), Message: cmp.Or(o.Text("message"), o.Text("error")), param: o.Text("param")}
	if status := count(o, "code"); status != 0 {
		e.Code = strconv.Itoa(status)
	}
	return e
}

// passing reports whether an error inside a reply is one for which the status, had
// it come earlier, would have asked for a retry.
func (e *Error) passing() bool {
	status, _ := strconv.Atoi(e.Code)
	return retriesStatus(status) || slices.Contains([]string{
		"overloaded_error", "api_error", "rate_limit_error", "timeout_error", // Anthropic
		"server_error", "rate_limit_exceeded", "server_is_overloaded", // OpenAI
	}, e.Code)
}

// stoppedEarly is the error for a turn that ended for another reason than those of a whole or a cut-off one.
func stoppedEarly(reason string) error {
	return fmt.Errorf("%w: the server gave the reason %.100q", errBrokeOff, reason)
}

// refusesDescription reports whether a tool's description was too long. Proxies pass on only the message.
func (e *Error) refusesDescription() bool {
	text := e.param + " " + e.Code + " " + e.Message
	return strings.Contains(text, "description") && (strings.Contains(text, "too long") || strings.Contains(text, "string_above_max_length"))
}

// overflow matches what servers say of a request that is too long. No code for that is standard.
var overflow = regexp.MustCompile(`(?i)` + strings.Join([]string{
	`context[_ ](length|size|window) ?(has been |is |_)?exceed`, `exceed.{0,40}context[_ ](length|size|window|limit)`,
	`maximum (context|prompt|model) length`, `(greater|longer) than the (model's )?context length`,
	`(prompt|input) is too long`, `token count.{0,40}exceeds`, `reduce the length of the messages`, `exceeded model token limit`,
}, "|"))

// Overflows reports whether a provider's error says that the request does not fit the model.
func Overflows(status int, code, message string) bool {
	return status == http.StatusRequestEntityTooLarge || status != http.StatusTooManyRequests && overflow.MatchString(code+" "+message)
}

var statedWindow = regexp.MustCompile(`(?:length is|context (?:size|length) \(|allowed \(|limit of|>) ?(\d{3,8})\b`)

// StatedWindow returns the size of the model's window, if the message of an overflow gives it, or else 0.
func StatedWindow(message string) (tokens int) {
	if m := statedWindow.FindStringSubmatch(message); m != nil {
		tokens, _ = strconv.Atoi(m[1])
	}
	return tokens
}
