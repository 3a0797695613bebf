package main

import (
	"io"
	"net"
	"sync"
	"time"
)

const proxyRoundTrip = 5 * time.Millisecond

// A delayedChunk is reply data that the proxy has not delivered yet.
type delayedChunk struct {
	deliverAt time.Time
	size      int
	data      [256 * kib]byte
}

var chunkPool = sync.Pool{New: func() any { return new(delayedChunk) }}

// proxyWithDelay connects client to addr with added latency and no bandwidth limit. Only
// replies are delayed, since each sleep overshoots slightly.
func proxyWithDelay(client net.Conn, addr string) {
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		io.Copy(server, client)
	}()
	chunks := make(chan *delayedChunk, 256)
	go receiveChunks(server, chunks)
	for p := range chunks {
		time.Sleep(time.Until(p.deliverAt))
		client.Write(p.data[:p.size]) // if the client has disconnected, the copy above stops the proxy
		chunkPool.Put(p)
	}
}

func receiveChunks(server net.Conn, chunks chan<- *delayedChunk) {
	defer close(chunks)
	for {
		p := chunkPool.Get().(*delayedChunk)
		n, err := server.Read(p.data[:])
		if err != nil {
			return
		}
		p.size, p.deliverAt = n, time.Now().Add(proxyRoundTrip)
		chunks <- p
	}
}
