package rfb

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
)

// outputTailSize is how much of each stream WaitForPort quotes.
const outputTailSize = 1000

func checkPort(port int) error {
	if port < 1 || port > 65535 {
		return driver.NewValidationError("port is %d, expected 1 to 65535", port)
	}
	return nil
}

// DialPort connects to a TCP port in the sandbox, including one bound to its 127.0.0.1.
// ctx bounds only the dial. A closed port matches [syscall.ECONNREFUSED]. The connection
// also has a CloseWrite method. It needs [Capabilities].DialPort.
func (s *Sandbox) DialPort(ctx context.Context, port int) (net.Conn, error) {
	return s.call(ctx, "dial port", readOnly, checkPort(port), func(guest driver.Guest) (net.Conn, error) {
		return guest.DialPort(ctx, port)
	})
}

// WaitForPort waits until a TCP port in the sandbox accepts connections. If the
// job exits first, it fails at once, with the end of the job's output.
func (j *Job) WaitForPort(ctx context.Context, port int) error {
	return j.sandbox.callWithoutResult(ctx, "wait for port "+strconv.Itoa(port), readOnly, checkPort(port), func(guest driver.Guest) error {
		return driver.Poll(ctx, 0, func() (done bool, err error) {
			read, err := guest.ReadJob(ctx, j.id, driver.JobReadOptions{}) // first, since a job may start a daemon and exit
			if err != nil {
				return false, err
			}
			switch conn, err := guest.DialPort(ctx, port); {
			case err == nil:
				return true, conn.Close()
			case !errors.Is(err, syscall.ECONNREFUSED):
				return false, err
			case read.Status.Running:
				return false, nil
			}
			return false, j.explainEarlyExit(ctx, guest, read.Status)
		})
	})
}

func (j *Job) explainEarlyExit(ctx context.Context, guest driver.Guest, status driver.JobStatus) error {
	exit := j.newExitError("job "+j.id, status)
	message := fmt.Sprintf("the job ended before it listened (%s)", exit.describeStatus())
	cursor := driver.JobCursor{Stdout: max(0, status.End.Stdout-outputTailSize), Stderr: max(0, status.End.Stderr-outputTailSize)}
	if tail, err := guest.ReadJob(ctx, j.id, driver.JobReadOptions{Cursor: cursor, MaxBytes: 2 * outputTailSize}); err == nil {
		message += fmt.Sprintf("; its stdout ends with %q, and its stderr with %q", tail.Stdout, tail.Stderr)
	}
	return driver.NewRemoteError(exit, "%s", message)
}
