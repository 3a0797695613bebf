package cloud

import (
	"bytes"
	"sync"
)

// A SyncBuffer can be read while it is being written.
type SyncBuffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (o *SyncBuffer) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.data.Write(data)
}

func (o *SyncBuffer) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.data.String()
}
