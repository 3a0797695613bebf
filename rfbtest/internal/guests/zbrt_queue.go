package guests

import (
	"context"
	"time"

	"github.com/rfb/rfb/internal/zbrt"
)

// An outputQueue sends one turn's Output frames, and the HealthAcks from which a
// client concludes that none was dropped.
type outputQueue struct {
	frames, acks chan []byte
	done         chan struct{}
	isLossy      bool
}

// startOutputQueue emulates the real guest's queue if isLossy is set. Otherwise it
// drops nothing, and with waitsForHealth it also lets the client conclude that.
func startOutputQueue(ctx context.Context, send func([]byte), isLossy, waitsForHealth bool) *outputQueue {
	q := &outputQueue{make(chan []byte, zbrt.OutputQueueLength), make(chan []byte, 1), make(chan struct{}), isLossy}
	go func() {
		defer close(q.done)
		const healthTimeout, lossySendTime = 5 * time.Second, time.Millisecond
		for frameCount := 0; ; {
			frames, acks := q.frames, q.acks
			var timeout <-chan time.Time
			var canceled <-chan struct{}
			if isLossy && len(frames) > 0 {
				acks = nil
			} else if !isLossy && waitsForHealth && frameCount >= zbrt.OutputQueueLength/2 {
				frames, timeout, canceled = nil, time.After(healthTimeout), ctx.Done()
			}
			select {
			case frame, isOpen := <-frames:
				if !isOpen {
					return
				}
				send(frame)
				frameCount++
				if isLossy {
					time.Sleep(lossySendTime)
				}
			case ack := <-acks:
				if isLossy && len(q.frames) > 0 && q.offerAck(ack) {
					continue
				}
				send(ack)
				frameCount = 0
			case <-timeout:
				waitsForHealth = false
			case <-canceled:
				waitsForHealth = false
			}
		}
	}()
	return q
}

func (q *outputQueue) addFrame(frame []byte) {
	if !q.isLossy {
		q.frames <- frame
		return
	}
	select {
	case q.frames <- frame:
	default:
	}
}

// offerAck queues a HealthAck, unless one is already waiting.
func (q *outputQueue) offerAck(ack []byte) bool {
	select {
	case q.acks <- ack:
		return true
	default:
		return false
	}
}

// close returns once all frames have been sent.
func (q *outputQueue) close() {
	close(q.frames)
	<-q.done
}

// takeAck returns the HealthAck that is still waiting, if any.
func (q *outputQueue) takeAck() []byte {
	select {
	case ack := <-q.acks:
		return ack
	default:
		return nil
	}
}
