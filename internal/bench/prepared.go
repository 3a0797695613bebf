package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
	"github.com/rfb/rfb/rfbtest"
)

// The prepared server emulates a guest as cheaply as it can. It parses only what
// chooses the reply, runs nothing and stores nothing. A command's last argument
// names one of programs, and a file named by a number contains that many bytes of randomData.

// A protocol is one wire protocol of the prepared server.
type protocol struct {
	transport rfb.Transport
	fakeGuest rfbtest.Guest
	// newServer prepares the replies, and returns what serves one connection.
	newServer func() func(*session) error
	// The rest is for the baseline.
	files      wire.FileProtocol
	handshake  []byte
	ping       []byte
	command    func(action, program string) exchange
	newCounter func() replyCounter
}

var protocols = []*protocol{&ndjsonProtocol, &zbrtProtocol}

// A program prints output repeatedly, in events of eventSize bytes; zero is the guest's pipe read size.
type program struct {
	output    []byte
	times     int
	eventSize int
}

var programs = map[string]program{
	"hello":  {output: greeting, times: 1},
	"text":   {output: text, times: 1},
	"events": {output: bytes.Repeat(logLine, 2000), times: eventCount / 2000, eventSize: len(logLine)},
}

// prepare returns each program with its output in the form that encode gives it.
func prepare(encode func(program) []byte) map[string]program {
	prepared := map[string]program{}
	for name, p := range programs {
		p.output = encode(p)
		prepared[name] = p
	}
	return prepared
}

// endpoints are the addresses of one protocol's servers.
type endpoints struct {
	Direct, Delayed string // the prepared server
	// The controller of an rfbtest server, for calls that need a real shell.
	URL, Token, AgentToken string
}

func servePrepared() error {
	servers := map[rfb.Transport]endpoints{}
	for _, p := range protocols {
		serve := p.newServer()
		direct, err := listen(func(conn net.Conn) {
			serve(&session{in: wire.NewReader(conn), out: bufio.NewWriterSize(conn, 256*kib)})
		})
		if err != nil {
			return err
		}
		delayed, err := listen(func(conn net.Conn) { proxyWithDelay(conn, direct) })
		if err != nil {
			return err
		}
		fake, err := rfbtest.Start(&rfbtest.Options{Guest: p.fakeGuest})
		if err != nil {
			return err
		}
		defer fake.Close()
		servers[p.transport] = endpoints{direct, delayed, fake.URL, fake.Token, fake.AgentToken}
	}
	return reportAddresses(servers)
}

// listen serves on loopback until the process ends.
func listen(serve func(net.Conn)) (addr string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String(), nil
}

// A session is one connection to the prepared server.
type session struct {
	in     *wire.Reader
	out    *bufio.Writer
	stored int // the size of the file last written
}

// buildFileReply returns the JSON that answers a file action with these JSON arguments.
func (s *session) buildFileReply(op wire.FileOp, path string, arguments []byte) []byte {
	switch op {
	case wire.OpLs:
		if limit := findNumberAfter(arguments, `"max_results":`); limit > 0 && limit < entryCount {
			return []byte(`{"entries":[],"truncated":false}`) // the SDK's check of a file's type
		}
		return getListingReply()
	case wire.OpWrite:
		_, data, _ := bytes.Cut(arguments, []byte("["))
		data, rest, _ := bytes.Cut(data, []byte("]"))
		if !bytes.Contains(rest, []byte(`"append":true`)) {
			s.stored = 0
		}
		written := bytes.Count(data, []byte(",")) + min(len(data), 1)
		s.stored += written
		return fmt.Appendf(nil, `{"bytes_written":%d}`, written)
	}
	size, err := strconv.Atoi(strings.TrimPrefix(path, "./"))
	if err != nil {
		size = s.stored
	}
	offset := findNumberAfter(arguments, `"offset":`)
	length := min(driver.MaxChunk, size-offset)
	if limit := findNumberAfter(arguments, `"max_bytes":`); limit > 0 {
		length = min(length, limit)
	}
	return chunk{start: offset % len(randomData), length: length, size: size, more: offset+length < size}.reply()
}

// findNumberAfter returns the number that follows key, or zero.
func findNumberAfter(object []byte, key string) (n int) {
	if _, rest, found := bytes.Cut(object, []byte(key)); found {
		n, _ = strconv.Atoi(string(rest[:bytes.IndexAny(rest, ",}")]))
	}
	return n
}

// A chunk is a range of repeated randomData, as part of a file of size bytes.
type chunk struct {
	start, length, size int
	more                bool
}

var chunkReplies sync.Map

func (c chunk) reply() []byte {
	if reply, known := chunkReplies.Load(c); known {
		return reply.([]byte)
	}
	numbers := wire.AppendNumbers(nil, repeatToSize(randomData, c.start+c.length)[c.start:])
	reply := fmt.Appendf(nil, `{"data":%s,"total_bytes":%d,"truncated":%t}`, numbers, c.size, c.more)
	chunkReplies.Store(c, reply)
	return reply
}

func formatEntryName(i int) string { return fmt.Sprintf("source_file_%04d.go", i) }

var getListingReply = sync.OnceValue(func() []byte {
	entries := make([]string, entryCount)
	for i := range entries {
		entries[i] = fmt.Sprintf(`{"is_dir":false,"name":%q,"size":%d}`, formatEntryName(i), 37*i)
	}
	return fmt.Appendf(nil, `{"entries":[%s],"truncated":false}`, strings.Join(entries, ","))
})

func writeTimes(w io.Writer, data []byte, times int) {
	for range times {
		w.Write(data)
	}
}
