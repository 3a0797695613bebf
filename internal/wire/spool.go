package wire

import (
	"bytes"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	spoolMemory = 2 << 20
	spoolLimit  = 2 << 30 // of unread bytes in the temporary file
	// With backpressure, a spool accepts this much each interval even if nothing is
	// read: more than the socket buffers' capacity, well within the agent's five seconds.
	spoolQuota    = 4 << 20
	spoolInterval = 2 * time.Second
)

// A spool is a pipe between a guest and a caller who may be slow. Both guests
// drop output without an error if their writes block: the ZBRT guest immediately, the
// RFB agent some seconds after the command's exit. So the writer waits only
// briefly, and what does not fit in memory goes to a temporary file.
type spool struct {
	mu      sync.Mutex
	changed sync.Cond
	memory  *bytes.Buffer // older than anything in file
	file    fileQueue
	err     error // what Read returns once the spool is empty

	backpressure  bool // Write may block
	quotaLeft     int
	nextQuotaTime time.Time
}

var memoryPool = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func newSpool(backpressure bool) *spool {
	s := &spool{memory: memoryPool.Get().(*bytes.Buffer), backpressure: backpressure, nextQuotaTime: time.Now().Add(spoolInterval)}
	s.changed.L = &s.mu
	return s
}

func (s *spool) fitsInMemory(n int) bool {
	return s.file.length == 0 && s.memory.Len()+n <= spoolMemory
}

func (s *spool) Write(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Broadcast()
	for s.backpressure && !s.fitsInMemory(len(p)) && s.quotaLeft <= 0 {
		s.waitForSpaceOrQuota()
	}
	if s.fitsInMemory(len(p)) {
		return s.memory.Write(p)
	}
	if s.file.length > spoolLimit {
		return 0, driver.NewRemoteError(driver.ErrTruncated, "the output is truncated: unread output exceeds 2 GiB")
	}
	s.quotaLeft -= len(p)
	return s.file.Write(p)
}

func (s *spool) waitForSpaceOrQuota() {
	switch wait := time.Until(s.nextQuotaTime); {
	case s.file.length > spoolLimit/2: // block the command until the caller reads
		s.changed.Wait()
	case wait > 0:
		defer time.AfterFunc(wait, func() { s.update(func() {}) }).Stop()
		s.changed.Wait()
	default:
		s.quotaLeft, s.nextQuotaTime = spoolQuota, time.Now().Add(spoolInterval)
	}
}

func (s *spool) Read(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.changed.Broadcast()
	for s.memory.Len() == 0 && s.file.length == 0 {
		if s.err != nil {
			return 0, s.err
		}
		s.changed.Wait()
	}
	if s.memory.Len() > 0 {
		return s.memory.Read(p)
	}
	return s.file.Read(p)
}

func (s *spool) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// disableBackpressure stops Write from blocking.
func (s *spool) disableBackpressure() { s.update(func() { s.backpressure = false }) }

// closeWrite makes Read return err once the spool is empty.
func (s *spool) closeWrite(err error) { s.update(func() { s.err = err }) }

// discard drops unread data. It must follow closeWrite.
func (s *spool) discard() {
	s.update(func() {
		s.memory.Reset()
		memoryPool.Put(s.memory)
		s.memory = new(bytes.Buffer)
		s.file.close()
	})
}
