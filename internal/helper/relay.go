package helper

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	// These fit the controller's limits of 2 MiB and 30 s for one request.
	maxExchangeInput = 768 << 10
	longPollTimeout  = 20 * time.Second
	exchangeTimeout  = 35 * time.Second

	// After a reply of bulkReplySize, several short polls are in flight.
	bulkReplySize    = 256 << 10
	shortPollTimeout = 20 * time.Millisecond
)

var errSessionLost = errors.New("the helper has no such session: it has expired, or the helper was killed")

// An exchange is one request of a relay: input, a poll for output, or both.
type exchange struct {
	offset       int64 // of input
	input        []byte
	poll         int64 // its number, or -1
	acknowledged int64 // the replies to earlier polls have arrived
	timeout      time.Duration
}

// getNumbers returns the arguments of the helper's function exchange, between the name and the input.
func (e exchange) getNumbers() (numbers []string) {
	for _, number := range []int64{e.offset, e.poll, e.acknowledged, e.timeout.Milliseconds()} {
		numbers = append(numbers, strconv.FormatInt(number, 10))
	}
	return numbers
}

// A relay is a byte stream that is carried by idempotent requests. It polls only
// while the helper has a call in progress, so a short call takes one request.
type relay struct {
	send   func(context.Context, exchange) (reply []byte, err error)
	ctx    context.Context
	cancel context.CancelFunc

	mu         sync.Mutex
	changed    sync.Cond
	err        error
	offset     int64 // bytes written
	idleOffset int64 // once the helper had received this much, it had no call and no output
	sendCount  int   // exchanges in flight without a poll
	nextPoll   int64
	nextRead   int64
	replies    map[int64][]byte // by poll number
	isBulk     bool
}

func newRelay(send func(context.Context, exchange) ([]byte, error)) *relay {
	r := &relay{send: send, replies: map[int64][]byte{}}
	r.changed.L = &r.mu
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

func (r *relay) Write(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for rest := data; len(rest) > 0; {
		for r.err == nil && r.sendCount == driver.MaxInFlight {
			r.changed.Wait()
		}
		if r.err != nil {
			return 0, r.err
		}
		size := min(len(rest), maxExchangeInput)
		r.startExchange(bytes.Clone(rest[:size]), r.nextPoll == r.nextRead)
		rest = rest[size:]
	}
	return len(data), nil
}

func (r *relay) Read(buffer []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		reply, found := r.replies[r.nextRead]
		size := copy(buffer, reply)
		switch {
		case found && size == len(reply):
			delete(r.replies, r.nextRead)
			r.nextRead++
			r.startPolls()
		case found:
			r.replies[r.nextRead] = reply[size:]
		case r.err != nil:
			return 0, r.err
		default:
			r.changed.Wait()
		}
		if size > 0 {
			return size, nil
		}
	}
}

func (r *relay) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fail(net.ErrClosed)
	return nil
}

// fail requires r.mu, as do startPolls and startExchange.
func (r *relay) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.cancel()
	r.changed.Broadcast()
}

func (r *relay) startPolls() {
	limit := int64(1)
	if r.isBulk {
		limit = driver.MaxInFlight
	}
	for r.err == nil && r.idleOffset < r.offset && r.nextPoll-r.nextRead < limit {
		r.startExchange(nil, true)
	}
}

func (r *relay) startExchange(input []byte, isPoll bool) {
	e, wasIdle := exchange{offset: r.offset, input: input, poll: -1}, r.idleOffset == r.offset
	if r.offset += int64(len(input)); !isPoll {
		r.sendCount++
	} else {
		e.poll, e.acknowledged, e.timeout = r.nextPoll, r.nextRead, shortPollTimeout
		if r.nextPoll == r.nextRead { // the helper serves polls in order, so their timeouts add up
			e.timeout = longPollTimeout
		}
		r.nextPoll++
	}
	go func() {
		idleOffset, output, err := r.sendWithRetry(e, wasIdle)
		r.mu.Lock()
		defer r.mu.Unlock()
		switch {
		case err != nil:
			r.fail(err)
		case isPoll:
			r.replies[e.poll], r.isBulk = output, len(output) >= bulkReplySize
			r.idleOffset = max(r.idleOffset, min(idleOffset, r.offset))
			r.startPolls()
		default:
			r.sendCount--
		}
		r.changed.Broadcast()
	}()
}

// sendWithRetry does not retry if nothing is in progress and the guest is
// unreachable, which would delay the error for a suspended sandbox.
func (r *relay) sendWithRetry(e exchange, wasIdle bool) (idleOffset int64, output []byte, err error) {
	var reply []byte
	isUndelivered := len(e.input) > 0
	retryErr := driver.Retry(r.ctx, func() error {
		reply, err = r.send(r.ctx, e)
		isUndelivered = isUndelivered && (err == nil || driver.ClassifyError(err).NotRun)
		if isUndelivered && wasIdle {
			return nil
		}
		return err
	})
	switch {
	case err != nil && retryErr != nil:
		err = retryErr
	case err == nil && string(reply) == "lost":
		err = driver.NewTransportError(errSessionLost)
	case err == nil:
		return parseExchangeReply(reply)
	}
	if isUndelivered {
		err = undeliveredError{err, e.offset}
	}
	return 0, nil, err
}

func parseExchangeReply(reply []byte) (idleOffset int64, output []byte, err error) {
	number, encoded, found := bytes.Cut(reply, []byte(" "))
	if idleOffset, err = strconv.ParseInt(string(number[:min(len(number), 21)]), 10, 64); err == nil {
		output, err = base64.StdEncoding.AppendDecode(nil, encoded)
	}
	if err != nil || !found {
		return 0, nil, driver.NewDecodeError("the helper's reply is malformed: %.100q", reply)
	}
	return idleOffset, output, nil
}
