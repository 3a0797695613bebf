//go:build !linux && !windows

package sbx

import "os"

// countBufferedBytes returns the number of unread bytes in pipe, or 0 if unknown.
// macOS and the BSDs report it as the size.
func countBufferedBytes(pipe *os.File) int64 {
	info, err := pipe.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}
