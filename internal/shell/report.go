package shell

import (
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// offsets contains a byte offset into stdout and one into stderr.
type offsets [2]int64

// A report is a job's status and a range of each stream, as sent by report.sh.
type report struct {
	status     driver.JobStatus
	isUnknown  bool // the job has not started, or its directory was removed
	isDead     bool // the supervisor exited without recording a status
	start, end offsets
	output     [2][]byte // from start
}

func parseReport(reply *reply) (*report, error) {
	fields := reply.sections["job"].fields
	if len(fields) != 1 {
		return nil, driver.NewDecodeError("invalid job report: %d state fields, expected 1", len(fields))
	}
	r := &report{status: driver.JobStatus{ExitCode: -1}}
	switch state := fields[0]; state {
	case "unknown":
		r.isUnknown = true
		return r, nil
	case "running":
		r.status.Running = true
	case "dead":
		r.isDead = true
	case "timeout":
		r.status.TimedOut = true
	case "signal": // format 1 does not record which
	default:
		digits, isSignal := strings.CutPrefix(state, "signal-")
		number, err := strconv.ParseUint(digits, 10, 8)
		if err != nil {
			return nil, driver.NewDecodeError("invalid job report: exit status is %q", state)
		} else if isSignal {
			r.status.Signal = driver.GetSignalName(int(number))
		} else {
			r.status.ExitCode = int(number)
		}
	}
	for i, name := range []string{"out", "err"} {
		section := reply.sections[name]
		var count int64
		if err := parseCounts(section.fields, &r.start[i], &count, &r.end[i]); err != nil {
			return nil, err
		}
		if count != int64(len(section.data)) || count > max(0, r.end[i]-r.start[i]) {
			return nil, driver.NewDecodeError("invalid job report: received %d of %d bytes at offset %d of %d %s",
				len(section.data), count, r.start[i], r.end[i], SanitizeMessage(reply.messages))
		}
		r.output[i] = section.data
	}
	r.status.End = driver.JobCursor{Stdout: r.end[0], Stderr: r.end[1]}
	return r, nil
}

// hasGap reports whether the output starts after cursor.
func (r *report) hasGap(cursor offsets) bool { return r.start[0] > cursor[0] || r.start[1] > cursor[1] }

// readFrom returns the part of the report that follows cursor. A dead job counts
// as running while it has unread output, and is an error after that.
func (r *report) readFrom(cursor offsets) (*driver.JobOutput, error) {
	read := &driver.JobOutput{Status: r.status}
	var output [2][]byte
	for i, data := range r.output {
		read.DroppedByteCount += max(0, r.start[i]-cursor[i])
		output[i] = data[min(max(0, cursor[i]-r.start[i]), int64(len(data))):]
		cursor[i] = max(cursor[i], r.start[i]+int64(len(data)))
	}
	read.Stdout, read.Stderr, read.Next = output[0], output[1], driver.JobCursor{Stdout: cursor[0], Stderr: cursor[1]}
	if r.isDead && read.IsDone() && len(read.Stdout)+len(read.Stderr) == 0 {
		return nil, driver.NewRemoteError(nil, "the command ended without an exit code: it was killed, or the sandbox restarted")
	}
	read.Status.Running = read.Status.Running || r.isDead
	return read, nil
}

func convertCursor(cursor driver.JobCursor) offsets { return offsets{cursor.Stdout, cursor.Stderr} }
