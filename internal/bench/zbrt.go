package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/wire"
	"github.com/rfb/rfb/internal/zbrt"
	"github.com/rfb/rfb/rfbtest"
)

const zerobootPipeRead = 32 * kib

// Offsets of the fields in a frame's header.
const (
	kindOffset   = 5
	idOffset     = 8
	lengthOffset = 24
)

var (
	helloPayload  = zbrt.Hello{Name: "bench", Capabilities: []string{"execute", "stream", "deadline", "health", "cancel", "filesystem"}}.Append(nil)
	healthPayload = zbrt.Health{Healthy: true, Message: "ready"}.Append(nil)
	exitPayload   = zbrt.Exit{}.Append(nil)
	// A current guest's reply to the SDK's probe for append.
	badAppendPayload = zbrt.Failure{Code: 1, Message: "append must be a boolean"}.Append(nil)
)

var zbrtProtocol = protocol{
	transport: rfb.TransportZBRT,
	fakeGuest: rfbtest.ZBRTGuest,
	newServer: func() func(*session) error { return zerobootServer{prepare(encodeOutputFrames)}.serve },
	files:     new(zbrt.Client),
	handshake: zbrt.Frame{Kind: zbrt.KindHello, Payload: helloPayload}.Append(nil),
	ping:      zbrt.AppendFrame(nil, zbrt.KindHealth, zbrt.ID{}, zbrt.Health{Healthy: true}.Append),
	command: func(_, name string) exchange {
		return newSingleExchange(zbrt.AppendFrame(nil, zbrt.KindExecute, zbrt.ID{}, zbrt.Execute{Argv: []string{name}}.Append))
	},
	newCounter: func() replyCounter { return new(frameCounter).count },
}

func getPayloadLength(header []byte) int { return int(binary.BigEndian.Uint32(header[lengthOffset:])) }

// A frameCounter counts the frames that end a reply: all but Output.
type frameCounter struct {
	header [zbrt.HeaderSize]byte
	seen   int // bytes of the current frame
}

func (c *frameCounter) count(data []byte) (replies int) {
	for len(data) > 0 {
		if c.seen < len(c.header) {
			n := copy(c.header[c.seen:], data)
			if c.seen, data = c.seen+n, data[n:]; c.seen < len(c.header) {
				break
			}
		}
		missing := len(c.header) + getPayloadLength(c.header[:]) - c.seen
		if missing > len(data) {
			c.seen += len(data)
			break
		}
		if c.seen, data = 0, data[missing:]; zbrt.Kind(c.header[kindOffset]) != zbrt.KindOutput {
			replies++
		}
	}
	return replies
}

func encodeOutputFrames(p program) (frames []byte) {
	for event := range slices.Chunk(p.output, cmp.Or(p.eventSize, zerobootPipeRead)) {
		frames = zbrt.AppendFrame(frames, zbrt.KindOutput, zbrt.ID{}, zbrt.Output{Data: event}.Append)
	}
	return frames
}

type zerobootServer struct{ outputs map[string]program }

func (z zerobootServer) serve(s *session) error {
	stamped := map[string][]byte{} // this connection's copies of the outputs
	for {
		request, err := zbrt.ReadFrame(s.in)
		if err != nil {
			return err
		}
		reply := zbrt.Frame{ID: request.ID}
		switch request.Kind {
		case zbrt.KindHello:
			reply.Kind, reply.Payload = zbrt.KindHelloAck, helloPayload
		case zbrt.KindHealth:
			reply.Kind, reply.Payload = zbrt.KindHealthAck, healthPayload
		case zbrt.KindExecute:
			reply.Kind, reply.Payload, err = zbrt.KindExit, exitPayload, z.sendOutput(s, request, stamped)
		case zbrt.KindFs:
			reply.Kind, reply.Payload, err = handleFsRequest(s, request.Payload)
		default:
			reply.Kind = zbrt.KindCancelAck
		}
		if err != nil {
			return err
		}
		s.out.Write(reply.Append(s.out.AvailableBuffer()))
		if err := s.out.Flush(); err != nil {
			return err
		}
	}
}

func (z zerobootServer) sendOutput(s *session, request zbrt.Frame, stamped map[string][]byte) error {
	var execute zbrt.Execute
	if err := execute.Decode(request.Payload); err != nil {
		return err
	}
	name := execute.Argv[len(execute.Argv)-1]
	frames, times := stamped[name], z.outputs[name].times
	if bytes.Contains(request.Payload, []byte(sdkScriptMarker)) {
		frames, times = encodeOutputFrames(program{output: emulateScript(execute.Argv)}), 1
	} else if frames == nil {
		frames = slices.Clone(z.outputs[name].output)
		stamped[name] = frames
	}
	for frame := frames; len(frame) > 0; frame = frame[zbrt.HeaderSize+getPayloadLength(frame):] {
		copy(frame[idOffset:], request.ID[:])
	}
	writeTimes(s.out, frames, times)
	return nil
}

func handleFsRequest(s *session, payload []byte) (zbrt.Kind, []byte, error) {
	var request zbrt.Fs
	err := request.Decode(payload)
	if wire.FileOp(request.Op) == wire.OpWrite && request.Path == "." {
		return zbrt.KindError, badAppendPayload, err
	}
	return zbrt.KindFsResult, s.buildFileReply(wire.FileOp(request.Op), request.Path, request.JSON), err
}
