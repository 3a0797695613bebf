package e2b

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	"github.com/rfb/rfb/internal/driver"
)

// A Connect stream is a series of envelopes: a flag byte, a big-endian length and JSON.
const (
	headerSize  = 5
	flagMessage = 0x00
	flagEnd     = 0x02
	maxEnvelope = 1 << 20 // envd sends at most 32 KiB of output in one
)

// An envelope contains a process event or, at the end of the stream, an optional error.
type envelope struct {
	Event struct {
		Start struct{ PID uint32 }
		Data  struct{ Stdout, Stderr, PTY []byte }
		End   *struct {
			ExitCode int // omitted when zero
			Exited   bool
		}
	}
	Error *struct{ Code, Message string }
}

// getError explains a last envelope that came before the process's end.
func (e *envelope) getError() error {
	if e.Error == nil {
		return driver.NewDecodeError("envd ended the stream without an exit status")
	}
	return driver.NewRemoteError(nil, "envd: %.300q (%.40q)", e.Error.Message, e.Error.Code)
}

func encodeEnvelope(message []byte) []byte {
	header := binary.BigEndian.AppendUint32([]byte{flagMessage}, uint32(len(message)))
	return append(header, message...)
}

func readEnvelope(r io.Reader) (e envelope, last bool, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return e, false, newTruncatedStreamError(err)
	}
	flag, size := header[0], binary.BigEndian.Uint32(header[1:])
	if flag != flagMessage && flag != flagEnd || size > maxEnvelope {
		return e, false, driver.NewDecodeError("envd sent an envelope with flags %#x and length %d", flag, size)
	}
	message := make([]byte, size)
	if _, err := io.ReadFull(r, message); err != nil {
		return e, false, newTruncatedStreamError(err)
	}
	if err := json.Unmarshal(message, &e); err != nil {
		return e, false, driver.NewDecodeError("envd sent an invalid event: %v", err)
	}
	return e, flag == flagEnd, nil
}

func newTruncatedStreamError(err error) error {
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return driver.NewTransportError(fmt.Errorf("stream ended before the command exited: %w", err))
}

// readProcess reads the response to Start, up to the exit event.
func readProcess(r io.Reader, maxOutput int) (*driver.ExecResult, error) {
	result := &driver.ExecResult{ExitCode: -1}
	for {
		e, last, err := readEnvelope(r)
		switch {
		case err != nil:
			return nil, err
		case last && e.Error != nil && e.Error.Code == "deadline_exceeded":
			result.TimedOut = true
			return result, nil
		case last:
			return nil, e.getError()
		}
		result.Stdout = append(result.Stdout, e.Event.Data.Stdout...)
		result.Stderr = append(result.Stderr, e.Event.Data.Stderr...)
		if len(result.Stdout)+len(result.Stderr) > maxOutput {
			return nil, driver.NewRemoteError(driver.ErrTruncated, "envd sent more than %d bytes of output", maxOutput)
		}
		if end := e.Event.End; end != nil {
			if end.Exited {
				result.ExitCode = end.ExitCode
			}
			return result, nil
		}
	}
}
