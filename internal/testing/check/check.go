// Package check has the assertions that every test shares.
package check

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// timeout is how long a test waits for what should happen at once.
const timeout = 30 * time.Second

// Same fails the test unless got prints as want.
func Same(t testing.TB, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("got  %.900s\nwant %s", fmt.Sprint(got), want)
	}
}

// Equal fails the test unless got is want.
func Equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

// Holds fails the test unless got, as it prints, has each of the parts in it.
func Holds(t testing.TB, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := fmt.Sprint(got); !strings.Contains(text, part) {
			t.Errorf("got %.600s\nwant it to hold %s", text, part)
		}
	}
}

// Must returns a function that gives the value, or ends the test if there is an error:
//
//	data := check.Must(os.ReadFile(path))(t)
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// Receive returns the next value of a channel, or ends the test if none comes.
func Receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(timeout):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

// Eventually waits for a condition, and ends the test if it does not come.
func Eventually(t testing.TB, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(timeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("the condition never came to hold")
		}
	}
}
