package cloud

import (
	"cmp"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"unsafe"
)

// StartInTerminal starts a Machine.NewCommand with a new controlling terminal, of that
// mode and size, and returns the terminal's master.
func StartInTerminal(cmd *exec.Cmd, mode os.FileMode, columns, rows int) (*os.File, error) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	var index, isLocked int32
	var slave *os.File
	err = cmp.Or(callIoctl(master, syscall.TIOCGPTN, unsafe.Pointer(&index)), callIoctl(master, syscall.TIOCSPTLCK, unsafe.Pointer(&isLocked)))
	if err == nil {
		slave, err = os.OpenFile("/dev/pts/"+strconv.Itoa(int(index)), os.O_RDWR|syscall.O_NOCTTY, 0)
	}
	if err == nil {
		defer slave.Close()
		err = cmp.Or(slave.Chmod(mode), ResizeTerminal(master, columns, rows))
	}
	if err == nil {
		cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = slave, slave, slave, true
		err = cmd.Start()
	}
	if err != nil {
		master.Close()
		return nil, err
	}
	return master, nil
}

// ResizeTerminal sets the size of a result of StartInTerminal.
func ResizeTerminal(master *os.File, columns, rows int) error {
	return callIoctl(master, syscall.TIOCSWINSZ, unsafe.Pointer(&[4]uint16{uint16(rows), uint16(columns)}))
}

// callIoctl avoids File.Fd, after which Close would not interrupt a Read.
func callIoctl(file *os.File, request uintptr, argument unsafe.Pointer) (err error) {
	raw, _ := file.SyscallConn() // fails only for a nil file
	controlErr := raw.Control(func(fd uintptr) {
		if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, fd, request, uintptr(argument)); errno != 0 {
			err = errno
		}
	})
	return cmp.Or(controlErr, err)
}
