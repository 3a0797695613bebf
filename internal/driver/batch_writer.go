package driver

import (
	"io"
	"os"
	"sync"
)

// maxBatchSize is about what one request to a guest can carry.
const maxBatchSize = 1 << 20

// A BatchWriter writes to a destination in the background, as a socket's send buffer
// does. Data that arrives during one write forms the next, so small writes share a
// round trip. It has a goroutine only while it buffers data, and is safe for concurrent use.
type BatchWriter struct {
	destination io.Writer
	onError     func(error)

	mu        sync.Mutex
	pending   []byte
	batch     []byte // being written, then reused
	isWriting bool
	err       error
	changed   chan struct{} // closed and replaced when a batch is taken or the writing ends
}

// NewBatchWriter returns a writer to destination. onError, unless nil, receives its first error.
func NewBatchWriter(destination io.Writer, onError func(error)) *BatchWriter {
	return &BatchWriter{destination: destination, onError: onError, changed: make(chan struct{})}
}

// Write blocks while the buffer is full. It returns the error of an earlier batch.
func (w *BatchWriter) Write(data []byte) (int, error) { return w.writeUntil(data, nil) }

// writeUntil is Write, but returns os.ErrDeadlineExceeded once expired is closed.
func (w *BatchWriter) writeUntil(data []byte, expired <-chan struct{}) (size int, err error) {
	for !IsClosed(expired) {
		w.mu.Lock()
		if err = w.err; err == nil && len(data) > 0 {
			count := min(len(data)-size, maxBatchSize-len(w.pending))
			w.pending, size = append(w.pending, data[size:size+count]...), size+count
			if !w.isWriting {
				w.isWriting = true
				go w.writeBatches()
			}
		}
		changed := w.changed
		w.mu.Unlock()
		if err != nil || size == len(data) {
			return size, err
		}
		select {
		case <-changed:
		case <-expired:
		}
	}
	return size, os.ErrDeadlineExceeded
}

func (w *BatchWriter) writeBatches() {
	var err error
	for {
		w.mu.Lock()
		w.batch, w.pending, w.err = w.pending, w.batch[:0], err
		batch, isWriting := w.batch, len(w.batch) > 0 && err == nil
		w.isWriting = isWriting
		close(w.changed)
		w.changed = make(chan struct{})
		w.mu.Unlock()
		if err != nil && w.onError != nil {
			w.onError(err)
		}
		if !isWriting {
			return
		}
		_, err = w.destination.Write(batch)
	}
}

// HasFailed reports whether the destination has returned an error.
func (w *BatchWriter) HasFailed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err != nil
}

// Flush waits until the destination has accepted all data, or has failed.
func (w *BatchWriter) Flush() error {
	for {
		w.mu.Lock()
		isWriting, err, changed := w.isWriting, w.err, w.changed
		w.mu.Unlock()
		if !isWriting {
			return err
		}
		<-changed
	}
}

// IsClosed reports whether signal is closed, without waiting.
func IsClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
