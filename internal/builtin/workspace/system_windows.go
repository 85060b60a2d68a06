package workspace

import (
	"context"
	"io/fs"
	"os"
)

// lockFolder does nothing: Windows has no lock on a folder.
func lockFolder(context.Context, string) (unlock func(), err error) { return func() {}, nil }

// copyOwner does nothing: a new file takes its rights from its folder.
func copyOwner(*os.File, fs.FileInfo) {}
