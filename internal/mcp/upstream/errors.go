package upstream

import (
	"errors"
	"fmt"
	"time"
)

var (
	errClosed = errors.New("it has been closed")
	// errReplaced sends a request that was waiting for a server on to its replacement.
	errReplaced = errors.New("it has been replaced")
)

// notRun is the error of a request that the server cannot have acted on. No other
// request is ever sent again.
type notRun struct{ error }

func (e notRun) Unwrap() error { return e.error }

// undelivered is the last error of a request that has not run, and is not tried again.
type undelivered struct{ cause error }

func (e undelivered) Error() string { return fmt.Sprint("the call did not run: ", e.cause) }
func (e undelivered) Unwrap() error { return e.cause }

// OverTime returns the error of a call that has outlasted [Config.MaxCallTime].
func OverTime(limit time.Duration) error {
	return fmt.Errorf("timed out: not finished after %v (maxCallTime); the call was cancelled, and its outcome is unknown", limit)
}

func outcomeUnknown(cause error) error {
	return fmt.Errorf("the outcome of the call is unknown, and it was not sent again: %w", cause)
}

// A failure is an error as it leaves the package: it names the server, shows no
// secret, and can't be taken for an error that the server sent.
type failure struct {
	text  string
	cause error
}

func (f *failure) Error() string        { return f.text }
func (f *failure) Is(target error) bool { return errors.Is(f.cause, target) }

func (s *Server) failure(err error) error {
	if err == nil {
		return nil
	}
	return &failure{fmt.Sprintf("server %q: %s", s.cfg.Name, s.cfg.Secrets.Replace(err.Error())), err}
}
