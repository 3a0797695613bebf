//go:build unix

package terminal

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"
	"unsafe"
)

func callIoctl(file *os.File, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, file.Fd(), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}

// IsTerminal reports whether file is a terminal.
func IsTerminal(file *os.File) bool {
	return callIoctl(file, getAttributes, unsafe.Pointer(new(syscall.Termios))) == nil
}

func querySize(file *os.File) Size {
	var window struct{ rows, columns, _, _ uint16 }
	callIoctl(file, syscall.TIOCGWINSZ, unsafe.Pointer(&window)) // a failure leaves zeros
	return Size{Columns: int(window.columns), Rows: int(window.rows)}
}

// EnterRawMode turns off echo, line editing, signal keys and output processing
// on the terminal of stdin, until restore is called. input reads its keys.
func EnterRawMode() (input io.Reader, restore func(), err error) {
	var saved syscall.Termios
	if err := callIoctl(os.Stdin, getAttributes, unsafe.Pointer(&saved)); err != nil {
		return nil, nil, err
	}
	raw := saved
	raw.Iflag &^= syscall.IGNBRK | syscall.BRKINT | syscall.PARMRK | syscall.ISTRIP | syscall.INLCR | syscall.IGNCR | syscall.ICRNL | syscall.IXON
	raw.Oflag &^= syscall.OPOST
	raw.Lflag &^= syscall.ECHO | syscall.ECHONL | syscall.ICANON | syscall.ISIG | syscall.IEXTEN
	raw.Cc[syscall.VMIN], raw.Cc[syscall.VTIME] = 1, 0
	if err := callIoctl(os.Stdin, setAttributes, unsafe.Pointer(&raw)); err != nil {
		return nil, nil, err
	}
	// A shell resets the terminal when it sees a job stop.
	resumed, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(resumed, syscall.SIGCONT)
	go func() {
		defer close(done)
		for range resumed {
			callIoctl(os.Stdin, setAttributes, unsafe.Pointer(&raw))
		}
	}()
	return os.Stdin, func() {
		signal.Stop(resumed)
		close(resumed)
		<-done
		callIoctl(os.Stdin, setAttributes, unsafe.Pointer(&saved)) // fails only after a hangup
	}, nil
}

// WatchSize calls onResize whenever the size differs from the last one, at first size, until ctx is done.
func WatchSize(ctx context.Context, size Size, onResize func(Size)) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGCONT)
	defer signal.Stop(signals)
	pollSize(ctx, signals, size, onResize)
}
