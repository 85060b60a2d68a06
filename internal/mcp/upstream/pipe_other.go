//go:build !unix

package upstream

import "os"

// eagerWriter writes nothing here, since any write to a pipe may block.
func eagerWriter(*os.File) func([]byte) int { return func([]byte) int { return 0 } }
