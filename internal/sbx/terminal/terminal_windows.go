package terminal

import (
	"context"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"
	"unsafe"
)

// Console mode flags.
const (
	processedInput       = 0x1
	lineInput            = 0x2
	echoInput            = 0x4
	virtualTerminalInput = 0x200

	processedOutput           = 0x1
	virtualTerminalProcessing = 0x4
	disableNewlineAutoReturn  = 0x8
)

var (
	kernel32                   = syscall.NewLazyDLL("kernel32.dll")
	setConsoleMode             = kernel32.NewProc("SetConsoleMode")
	getConsoleScreenBufferInfo = kernel32.NewProc("GetConsoleScreenBufferInfo")
)

// IsTerminal reports whether file is a console.
func IsTerminal(file *os.File) bool {
	return syscall.GetConsoleMode(syscall.Handle(file.Fd()), new(uint32)) == nil
}

func querySize(file *os.File) Size {
	var info struct {
		_                        [5]int16 // the buffer's size, the cursor and the attributes
		left, top, right, bottom int16
		_                        [2]int16 // the maximum size
	}
	if ok, _, _ := getConsoleScreenBufferInfo.Call(file.Fd(), uintptr(unsafe.Pointer(&info))); ok == 0 {
		return Size{}
	}
	return Size{Columns: int(info.right-info.left) + 1, Rows: int(info.bottom-info.top) + 1}
}

func changeMode(file *os.File, added, removed uint32) (restore func(), err error) {
	var saved uint32
	if err := syscall.GetConsoleMode(syscall.Handle(file.Fd()), &saved); err != nil {
		return nil, err
	}
	if ok, _, err := setConsoleMode.Call(file.Fd(), uintptr(saved&^removed|added)); ok == 0 {
		return nil, fmt.Errorf("the console does not support escape sequences: %w", err)
	}
	return func() { setConsoleMode.Call(file.Fd(), uintptr(saved)) }, nil
}

// EnterRawMode makes the console send and interpret escape sequences, without echo,
// line editing or signal keys, until restore is called. input reads its keys.
func EnterRawMode() (input io.Reader, restore func(), err error) {
	restoreInput, err := changeMode(os.Stdin, virtualTerminalInput, processedInput|lineInput|echoInput)
	if err != nil {
		return nil, nil, err
	}
	for _, screen := range []*os.File{os.Stdout, os.Stderr} { // they share one mode
		if IsTerminal(screen) {
			restoreOutput, err := changeMode(screen, processedOutput|virtualTerminalProcessing|disableNewlineAutoReturn, 0)
			if err != nil {
				restoreInput()
				return nil, nil, err
			}
			return consoleReader{}, func() { restoreOutput(); restoreInput() }, nil
		}
	}
	return consoleReader{}, restoreInput, nil
}

// A consoleReader returns Ctrl-Z as a key. Package os reports it as EOF.
type consoleReader struct{}

func (consoleReader) Read(buffer []byte) (int, error) {
	count, err := os.Stdin.Read(buffer)
	if err == io.EOF {
		return copy(buffer, "\x1a"), nil
	}
	return count, err
}

// WatchSize calls onResize whenever the size differs from the last one, at first size, until ctx is done.
func WatchSize(ctx context.Context, size Size, onResize func(Size)) {
	pollSize(ctx, time.Tick(200*time.Millisecond), size, onResize) // Windows has no signal for it
}
