package sbx

import (
	"os"
	"syscall"
	"unsafe"
)

// countBufferedBytes returns the number of unread bytes in pipe, or 0 if unknown.
func countBufferedBytes(pipe *os.File) int64 {
	var count uint32
	syscall.NewLazyDLL("kernel32.dll").NewProc("PeekNamedPipe").Call(pipe.Fd(), 0, 0, 0, uintptr(unsafe.Pointer(&count)), 0)
	return int64(count)
}
