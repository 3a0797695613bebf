package main

import (
	"context"
	"net"
	"slices"
	"strconv"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// An exchange is a case for the baseline client: the requests, and the number of replies.
type exchange struct {
	requests [][]byte
	replies  int
}

func newSingleExchange(request []byte) exchange { return exchange{[][]byte{request}, 1} }

// A replyCounter receives a connection's bytes in order, and returns how many replies end in them.
type replyCounter func(data []byte) int

func (p *protocol) encodeFileRequest(request wire.FileRequest) []byte {
	encoded, _ := p.files.AppendFileRequest(nil, &request)
	return encoded
}

func (p *protocol) newReadExchange(size int) (e exchange) {
	for offset := 0; offset < size; offset += driver.MaxChunk {
		e.requests = append(e.requests, p.encodeFileRequest(wire.FileRequest{Op: wire.OpRead, Path: strconv.Itoa(size), Offset: int64(offset)}))
	}
	e.replies = len(e.requests)
	return e
}

func (p *protocol) newWriteExchange(size int) exchange {
	write := func(length int) []byte {
		return p.encodeFileRequest(wire.FileRequest{Op: wire.OpWrite, Path: "sink", Data: randomData[:length], Append: true})
	}
	requests := slices.Repeat([][]byte{write(driver.MaxChunk)}, size/driver.MaxChunk)
	if rest := size % driver.MaxChunk; rest > 0 {
		requests = append(requests, write(rest))
	}
	return exchange{requests, len(requests)}
}

// A baselineConn does the minimum work of any client. It decodes and checks nothing.
type baselineConn struct {
	net.Conn
	count  replyCounter
	buffer []byte
}

// dialBaseline returns a connection that is closed when ctx ends.
func dialBaseline(ctx context.Context, p *protocol, addr string) (*baselineConn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	f := &baselineConn{Conn: conn, count: p.newCounter(), buffer: make([]byte, 256*kib)}
	if p.handshake != nil {
		err = f.do(newSingleExchange(p.handshake))
	}
	return f, err
}

func (f *baselineConn) do(e exchange) error {
	if len(e.requests) == 1 {
		f.send(e.requests)
	} else {
		go f.send(e.requests)
	}
	for missing := e.replies; missing > 0; {
		n, err := f.Read(f.buffer)
		if err != nil {
			return err
		}
		missing -= f.count(f.buffer[:n])
	}
	return nil
}

// send ignores errors, which the read reports.
func (f *baselineConn) send(requests [][]byte) {
	for _, request := range requests {
		f.Write(request)
	}
}
