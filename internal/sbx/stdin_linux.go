package sbx

import (
	"os"
	"syscall"
	"unsafe"
)

// countBufferedBytes returns the number of unread bytes in pipe, or 0 if unknown.
func countBufferedBytes(pipe *os.File) int64 {
	var count int32
	syscall.Syscall(syscall.SYS_IOCTL, pipe.Fd(), syscall.TIOCINQ, uintptr(unsafe.Pointer(&count)))
	return int64(count)
}
