//go:build linux && (amd64 || arm64)

package pid1

import (
	"slices"
	"syscall"
	"unsafe"
)

// EnvMarker is set to "1" in the environment of a sandbox's process 1.
const EnvMarker = "RFB_LOCAL_INIT"

// The descriptors that process 1 inherits.
const (
	setupFD    = 3 // receives the steps, and carries their result
	listenerFD = 4 // the control socket, which the sandbox cannot see
	ownerFD    = 5 // a pipe whose closing ends the sandbox; see StepWatchOwner
)

// The requests, with their arguments and [descriptors]. A response starts with an errno.
const (
	OpRun       = "run"    // jobID timeoutNanos isTerminal dir envCount env... argv... [stdin stdout stderr job...] -> commandID; later, unless a job, an Exit
	OpSignal    = "signal" // commandID signal
	OpKill      = "kill"   // commandID or jobID; responds when the command and its descendants have exited
	OpDrain     = "drain"  // [pipe...]; discards what a background process still writes
	OpFreeze    = "freeze" // stops all processes until the session closes
	OpSetExpiry = "expiry" // unixNanos
	OpSocket    = "socket" // family -> [socket in the sandbox's network namespace]

	OpAttachProxy = "attach" // the session then receives [connection] for each client of ProxyPort
	OpDetachProxy = "detach" // -> [the attached session], if any

	OpOpen       = "open"   // path flags mode -> [file]
	OpCreateTemp = "temp"   // path mode -> [file]; removed when the session closes, unless renamed
	OpMkdir      = "mkdir"  // path mode
	OpSymlink    = "link"   // target path
	OpRename     = "rename" // oldPath newPath
	OpRemoveAll  = "remove" // dir name
)

// An Exit is a command's wait status, with these flags.
type Exit int64

// The flags of an Exit.
const (
	ExitTimedOut Exit = 1 << (16 + iota)
	ExitKilled        // by OpKill, its timeout or the end of its session
	ExitIsSet
)

// GetWaitStatus returns e without its flags.
func (e Exit) GetWaitStatus() syscall.WaitStatus { return syscall.WaitStatus(e & 0xffff) }

const (
	maxMessageSize = 4 << 20
	maxMessageFDs  = 16
)

// A Message is a length and NUL-terminated fields on a stream socket.
type Message struct {
	Fields []string
	FDs    []int
}

// GetInt returns a field that FormatInt wrote, or zero.
func (m Message) GetInt(index int) int64 {
	if index >= len(m.Fields) {
		return 0
	}
	value, _ := parseInt(m.Fields[index])
	return value
}

// CloseFDs closes the message's descriptors.
func (m Message) CloseFDs() {
	for _, fd := range m.FDs {
		syscall.Close(fd)
	}
}

// Send writes the message to socket.
func (m Message) Send(socket int) error {
	data := make([]byte, 4, 256)
	for _, field := range m.Fields {
		data = append(append(data, field...), 0)
	}
	*(*uint32)(unsafe.Pointer(&data[0])) = uint32(len(data) - 4)
	var rights []byte
	if len(m.FDs) > 0 {
		rights = syscall.UnixRights(m.FDs...)
	}
	for len(data) > 0 {
		count, err := syscall.SendmsgN(socket, data, rights, nil, syscall.MSG_NOSIGNAL)
		if err == nil {
			data, rights = data[count:], nil
		} else if err != syscall.EINTR {
			return err
		}
	}
	return nil
}

// Receive reads one message. A closed socket is ECONNRESET.
func Receive(socket int) (m Message, err error) {
	var size uint32
	if err = m.readFull(socket, unsafe.Slice((*byte)(unsafe.Pointer(&size)), 4)); err == nil && (size == 0 || size > maxMessageSize) {
		err = syscall.EMSGSIZE
	}
	if err == nil {
		data := make([]byte, size)
		err = m.readFull(socket, data)
		m.Fields = splitString(string(data[:size-1]), 0)
	}
	if err != nil {
		m.CloseFDs()
		return Message{}, err
	}
	return m, nil
}

func (m *Message) readFull(socket int, data []byte) error {
	var control [16 + 4*maxMessageFDs]byte
	for len(data) > 0 {
		count, controlSize, _, _, err := syscall.Recvmsg(socket, data, control[:], syscall.MSG_CMSG_CLOEXEC)
		switch {
		case err == syscall.EINTR:
			continue
		case err != nil:
			return err
		case count == 0:
			return syscall.ECONNRESET
		}
		if headers, _ := syscall.ParseSocketControlMessage(control[:controlSize]); len(headers) > 0 {
			fds, _ := syscall.ParseUnixRights(&headers[0])
			m.FDs = append(m.FDs, fds...)
		}
		data = data[count:]
	}
	return nil
}

// FormatInt returns a value that is not negative in decimal.
func FormatInt[N ~int | ~int64 | ~uint32 | ~uintptr](value N) string {
	digits := []byte{byte('0' + value%10)}
	for value /= 10; value > 0; value /= 10 {
		digits = append(digits, byte('0'+value%10))
	}
	slices.Reverse(digits)
	return string(digits)
}

func parseInt(text string) (value int64, ok bool) {
	for _, digit := range []byte(text) {
		if digit < '0' || digit > '9' {
			return 0, false
		}
		value = value*10 + int64(digit-'0')
	}
	return value, text != ""
}

func splitString(text string, separator byte) (fields []string) {
	start := 0
	for i := range len(text) {
		if text[i] == separator {
			fields, start = append(fields, text[start:i]), i+1
		}
	}
	return append(fields, text[start:])
}
