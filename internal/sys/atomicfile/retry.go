package atomicfile

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"time"
)

// Rename is [os.Rename] with a [Retry].
func Rename(from, to string) error {
	return Retry(func() error { return os.Rename(from, to) })
}

// Retry runs a rename, and on Windows tries it again for up to two seconds. There a rename
// fails while any program has either file open, as readers and virus scanners briefly do.
func Retry(rename func() error) error { return retry(runtime.GOOS, rename) }

// The errors that Windows gives for a file that is in use.
const accessDenied, sharingViolation = syscall.Errno(5), syscall.Errno(32)

func retry(system string, rename func() error) error {
	deadline := time.Now().Add(2 * time.Second)
	for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		err := rename()
		inUse := system == "windows" && (errors.Is(err, accessDenied) || errors.Is(err, sharingViolation))
		if !inUse || time.Now().After(deadline) {
			return err
		}
		time.Sleep(wait)
	}
}
