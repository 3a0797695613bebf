package sbx

import (
	"io"
	"io/fs"
	"os"
)

// warnOfUnreadInput reports input that was piped to run or try without --interactive.
func (a *app) warnOfUnreadInput() {
	if a.command.takesArgv && !a.sendsInput() && hasUnreadInput(os.Stdin) {
		a.printWarning("piped input went unread; add -i to send it to the command")
	}
}

// hasUnreadInput reports whether file, a regular file, pipe or socket, has data
// to read. It neither blocks nor consumes any: the input may belong to the
// caller, as in a shell's "while read" loop.
func hasUnreadInput(file *os.File) bool {
	switch info, err := file.Stat(); {
	case err != nil:
		return false
	case info.Mode().IsRegular():
		offset, err := file.Seek(0, io.SeekCurrent)
		return err == nil && offset < info.Size()
	default:
		return info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 && countBufferedBytes(file) > 0
	}
}
