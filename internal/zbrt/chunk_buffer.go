package zbrt

import (
	"bytes"
	"sync"
)

const chunkSize = 64 << 10

var chunkPool = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// A chunkBuffer collects output of unknown size in recycled blocks, so that the result
// is allocated once and the socket never waits for a large copy.
type chunkBuffer struct {
	chunks []*[chunkSize]byte
	size   int
}

func (p *chunkBuffer) add(data []byte) {
	for len(data) > 0 {
		if p.size%chunkSize == 0 {
			p.chunks = append(p.chunks, chunkPool.Get().(*[chunkSize]byte))
		}
		n := copy(p.chunks[len(p.chunks)-1][p.size%chunkSize:], data)
		p.size, data = p.size+n, data[n:]
	}
}

// join returns the output and recycles the blocks.
func (p *chunkBuffer) join() []byte {
	if p.size == 0 {
		return nil
	}
	views := make([][]byte, len(p.chunks))
	for i, chunk := range p.chunks {
		views[i] = chunk[:min(chunkSize, p.size-i*chunkSize)]
	}
	joined := bytes.Join(views, nil)
	for _, chunk := range p.chunks {
		chunkPool.Put(chunk)
	}
	return joined
}
