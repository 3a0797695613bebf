package native

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/guest"
	"github.com/rfb/rfb/internal/shell"
	"github.com/rfb/rfb/internal/wire"
)

const (
	// maxLineInputSize is how much input, as JSON, is sent in "in" lines. The agent
	// may drop a line that crosses its 8 KiB buffer, and kills a command whose
	// stdin stays full for 5 s.
	maxLineInputSize = 4 << 10
	// lineInputDelay is the time allowed for the last "in" line to be written. Nothing acknowledges it.
	lineInputDelay = 250 * time.Millisecond
	// inputWriteTimeout stands for no timeout, which exec does not have.
	inputWriteTimeout = 24 * 24 * time.Hour
)

// writeToStdinScript finds the pipe that the agent writes and process $_pid reads.
// That is not descriptor 0 while a shell has it redirected. The agent's end is
// O_WRONLY and O_CLOEXEC, unlike a pipe that both have inherited.
const writeToStdinScript = `for _end in /proc/$PPID/fd/*; do
for _other_end in /proc/$_pid/fd/*; do
[ "$_end" -ef "$_other_end" ] && [ -p "$_end" ] || continue
{ read -r _position; read -r _label _flags; } <"/proc/$PPID/fdinfo/${_end##*/}"
[ $((_flags & 02000003)) = $((02000001)) ] || continue
printf %s "$_data" | base64 -d >>"$_end"
exit
done
done
exit 1`

// An interactiveProcess is a stream on the RFB agent whose input is exact. Beyond
// maxLineInputSize, other commands write it to the pipe, and their exits acknowledge it.
type interactiveProcess struct {
	*guest.Process
	commands *commands
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc

	mu           sync.Mutex // orders the writes
	inputSize    int
	lastLineTime time.Time
}

func (p *interactiveProcess) SendInput(text string) error {
	if !utf8.ValidString(text) {
		return p.Process.SendInput(text) // which rejects it
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inputSize += len(`{"in":}`) + len(wire.AppendString(nil, text[:min(len(text), maxLineInputSize)]))
	if p.inputSize > maxLineInputSize {
		if err := p.Process.SendInput(""); err != nil { // the command has exited
			return err
		}
		if written, err := p.writeToPipe(text); written || err != nil {
			return err
		}
	}
	p.lastLineTime = time.Now()
	return p.Process.SendInput(text)
}

// writeToPipe returns false if the image has no means to write to the pipe.
func (p *interactiveProcess) writeToPipe(text string) (written bool, err error) {
	pid := p.WaitForPID()
	if pid <= 0 {
		return false, nil
	}
	hasUtilities, err := p.commands.files.hasUtilities(p.ctx)
	if err != nil {
		return false, err
	}
	chunkSize, buildCommand := 256<<10, buildPipeWrite
	if !hasUtilities {
		if info, err := p.commands.getShellInfo(p.ctx); err != nil || !info.exists || info.isPOSIX {
			return false, err
		}
		if strings.Contains(text, "\x00") {
			return false, p.commands.files.requireUtilities(p.ctx, fmt.Sprintf("send a NUL byte after the first %d bytes of input", maxLineInputSize))
		}
		chunkSize, buildCommand = MaxArgument/5, buildMinimalPipeWrite
	}
	if err := driver.Sleep(p.ctx, lineInputDelay-time.Since(p.lastLineTime)); err != nil {
		return false, driver.MarkNotRun(err)
	}
	for chunk := range guest.SplitText(text, chunkSize) {
		cmd := buildCommand(pid, chunk)
		cmd.Timeout = inputWriteTimeout
		if result, err := p.commands.exec(p.ctx, cmd); err != nil {
			return false, driver.MarkMayHaveRun(err)
		} else if result.ExitCode != 0 {
			return false, driver.NewRemoteError(nil, "the command has exited or closed its stdin")
		}
	}
	return true, nil
}

func buildPipeWrite(pid int, text string) driver.Command {
	return launchFromEnv(formatAssignments("_pid", pid, "_data", base64.StdEncoding.EncodeToString([]byte(text)))+writeToStdinScript, driver.Command{})
}

func buildMinimalPipeWrite(pid int, text string) driver.Command {
	return driver.Command{Argv: []string{shellPath, "-c", fmt.Sprintf("echo -n %s >>/proc/%d/fd/0", shell.Quote(text), pid)}}
}

func (p *interactiveProcess) Close() error {
	p.cancel()
	return p.Process.Close()
}
