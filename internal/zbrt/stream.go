package zbrt

import (
	"cmp"
	"context"
	"errors"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// Stream starts cmd. Its output ends with ErrTruncated at the first point where
// the guest may have dropped some.
func (c *Client) Stream(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	return c.startStream(ctx, cmd, true)
}

// StreamPaced is Stream for a command that never has OutputQueueLength unread
// writes, so that the guest drops nothing.
func (c *Client) StreamPaced(ctx context.Context, cmd driver.Command) (driver.Process, error) {
	return c.startStream(ctx, cmd, false)
}

func (c *Client) startStream(ctx context.Context, cmd driver.Command, detectLoss bool) (driver.Process, error) {
	execute, err := newExecute(cmd)
	if err != nil {
		return nil, err
	}
	id, sentStarted := newID(), false
	replies := replyReader{id: id}
	spec := wire.StreamSpec{
		Start:           AppendFrame(nil, KindExecute, id, execute.Append),
		Stop:            AppendFrame(nil, KindCancel, id, Cancel{Reason: "stop", Target: &id}.Append),
		Timeout:         min(cmp.Or(cmd.Timeout, maxRuntime), maxRuntime) + exitDelay,
		ReuseBuffers:    cmd.ReuseBuffers,
		StopBeforeClose: true, // rfb-runtime 0.0.1 kills nothing when the connection closes
		Observe:         (&healthRequester{executeID: id}).observe,
		ReadEvent: func(in *wire.Reader, event *driver.Event) error {
			if !sentStarted { // the protocol has no such frame
				sentStarted, event.Kind = true, driver.Started
				return nil
			}
			if replies.frameCount == OutputQueueLength && detectLoss && c.MayDropOutput(ctx) {
				return errOutputDropped
			}
			return replies.readEvent(in, event)
		},
		Input: func(string) ([][]byte, error) {
			return nil, driver.MarkNotRun(driver.NewRemoteError(errors.ErrUnsupported, "ZBRT accepts input only at the start; pass it as Stdin, or use Command with StdinPipe"))
		},
	}
	return c.OpenStream(ctx, spec)
}
