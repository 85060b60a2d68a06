// Package protocol holds what both sides of A2A know of its wire: the versions, their JSON, and
// the codes of errors. The types are the SDK's, but its transports are not used: they refuse an
// event of over 10 MB, hide the HTTP status, and scan a message once for each level of nesting.
package protocol

import (
	"errors"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

// A Version translates between one version of A2A and the SDK's types, which are those of 1.0.
type Version interface {
	// Number returns the major and minor number, such as "0.3".
	Number() a2a.ProtocolVersion
	// Method returns this version's name for a JSON-RPC method of 1.0, or "" if it has none.
	Method(name string) string
	// Marshal and Unmarshal take pointers to requests, results and cards. Marshal gives one line.
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// The methods that both sides use, as 1.0 names them.
const (
	SendMessage          = "SendMessage"
	SendStreamingMessage = "SendStreamingMessage"
	GetTask              = "GetTask"
	CancelTask           = "CancelTask"
)

// CardPath is where a host has its agent's card.
const CardPath = "/.well-known/agent-card.json"

// Unversioned is the version of a request or an interface that names none, as A2A says.
const Unversioned = "0.3"

// Versions holds the versions that a program speaks, with the preferred one first.
type Versions []Version

// Spoken returns 1.0 and, unless it is nil, an earlier version.
func Spoken(earlier Version) Versions {
	if earlier == nil {
		return Versions{Current}
	}
	return Versions{Current, earlier}
}

func (all Versions) String() string {
	var numbers []string
	for _, v := range all {
		numbers = append(numbers, string(v.Number()))
	}
	return strings.Join(numbers, " and ")
}

var errorCodes = map[int64]error{
	-32700: a2a.ErrParseError,
	-32600: a2a.ErrInvalidRequest,
	-32601: a2a.ErrMethodNotFound,
	-32602: a2a.ErrInvalidParams,
	-32000: a2a.ErrServerError,
	-32001: a2a.ErrTaskNotFound,
	-32002: a2a.ErrTaskNotCancelable,
	-32003: a2a.ErrPushNotificationNotSupported,
	-32004: a2a.ErrUnsupportedOperation,
	-32005: a2a.ErrUnsupportedContentType,
	-32009: a2a.ErrVersionNotSupported,
}

// Code returns the JSON-RPC code of an error. Any that is not one of the SDK's is an internal error.
func Code(err error) int64 {
	for code, kind := range errorCodes {
		if errors.Is(err, kind) {
			return code
		}
	}
	return -32603
}
