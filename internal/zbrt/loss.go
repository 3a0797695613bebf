package zbrt

import (
	"context"
	"encoding/binary"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// The guest queues a command's Output frames, and drops without an error those
// that do not fit. It answers Health only when that queue is empty. So nothing
// was dropped while fewer than OutputQueueLength frames follow the last HealthAck.
const (
	// OutputQueueLength is the capacity of the guest's queue, in frames.
	OutputQueueLength = 64
	// healthRequestFrameCount is the count at which the client requests the next HealthAck.
	healthRequestFrameCount = 8
)

var errOutputDropped = driver.NewRemoteError(driver.ErrTruncated,
	"the output is truncated: the guest's queue of %d writes may have overflowed; Command has no such limit", OutputQueueLength)

// GetHealthID returns the id of the Health requests that accompany the Execute with the given id.
func GetHealthID(id ID) ID {
	id[0] = ^id[0]
	return id
}

func newHealthRequest(executeID ID) []byte {
	return AppendFrame(nil, KindHealth, GetHealthID(executeID), Health{Healthy: true}.Append)
}

// A healthRequester scans a stream's bytes as they arrive, so that a slow
// caller does not delay the Health requests.
type healthRequester struct {
	executeID    ID
	header       []byte // of the current frame, while it is incomplete
	payloadBytes int64  // that remain of the current frame
	frameCount   int
}

func (h *healthRequester) observe(received []byte) (request []byte) {
	for {
		skipped := min(h.payloadBytes, int64(len(received)))
		h.payloadBytes, received = h.payloadBytes-skipped, received[skipped:]
		taken := min(HeaderSize-len(h.header), len(received))
		h.header, received = append(h.header, received[:taken]...), received[taken:]
		if len(h.header) < HeaderSize {
			return request
		}
		switch rawFrame(h.header).getKind() {
		case KindHealthAck:
			h.frameCount = 0
		case KindOutput:
			if h.frameCount++; h.frameCount == healthRequestFrameCount {
				request = newHealthRequest(h.executeID)
			}
		}
		h.header, h.payloadBytes = h.header[:0], int64(binary.BigEndian.Uint32(h.header[24:]))
	}
}

// MayDropOutput reports whether the guest drops output when its queue is full.
// rfb-runtime 0.0.1 blocks instead, and is the only version that answers Health
// before Hello. If the probe fails, the result is true.
func (c *Client) MayDropOutput(ctx context.Context) bool {
	blocks, _ := c.blocksOnOutput.Get(ctx, func(ctx context.Context) (bool, error) {
		pool := wire.Pool{Endpoint: c.Endpoint, Handshake: c.connectVsock}
		defer pool.CloseIdle()
		err := pool.Do(ctx, wire.Call{Timeout: c.Timeout, Idempotent: true}, checkHealth)
		if err != nil && driver.ClassifyError(err).Class == driver.ClassRemote {
			return false, nil
		}
		return err == nil, err
	})
	return !blocks
}
