package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/guest"
	"github.com/rfb/rfb/internal/wire"
	"github.com/rfb/rfb/rfbtest"
)

const (
	agentPipeRead = 8 * kib

	pongLine    = `{"agent_lang":"rust","numpy_version":"not-installed","path":"/usr/bin:/bin","pid":1,"pong":true,"protocol_version":1,"warmup_ready":false}` + "\n"
	startedLine = `{"pid":2,"pty":false,"stream":"started"}` + "\n"
	exitLine    = `{"exit_code":0,"timed_out":false}` + "\n"
)

var ndjsonProtocol = protocol{
	transport: rfb.TransportNDJSON,
	fakeGuest: rfbtest.RFBAgent,
	newServer: func() func(*session) error {
		return agentServer{execs: prepare(encodeExecLine), streams: prepare(encodeOutputLines)}.serve
	},
	files:      new(guest.Client),
	ping:       []byte(`{"action":"ping"}` + "\n"),
	command:    newCommandExchange,
	newCounter: func() replyCounter { return countLines },
}

func countLines(data []byte) int { return bytes.Count(data, []byte("\n")) }

func newCommandExchange(action, name string) exchange {
	e := newSingleExchange(fmt.Appendf(nil, `{"action":%q,"args":[%q]}`+"\n", action, name))
	if p := programs[name]; action == "stream" {
		e.replies = p.times*countLines(encodeOutputLines(p)) + 2 // with the start and the exit
	}
	return e
}

// encodeExecLine repeats stdout under its older key, as the agent does, if the line then fits.
func encodeExecLine(p program) []byte {
	stdout, out := wire.AppendString(nil, p.output), []byte(`""`)
	if 2*len(stdout) < wire.MaxLine {
		out = stdout
	}
	return fmt.Appendf(nil, `{"err":"","error":null,"exit_code":0,"out":%s,"stderr":"","stdout":%s,"timed_out":false,"truncated":false}`+"\n", out, stdout)
}

func encodeOutputLines(p program) (lines []byte) {
	for event := range slices.Chunk(p.output, cmp.Or(p.eventSize, agentPipeRead)) {
		lines = fmt.Appendf(lines, `{"out":%s}`+"\n", wire.AppendString(nil, event))
	}
	return lines
}

var fileOps = map[string]wire.FileOp{"ls": wire.OpLs, "read": wire.OpRead, "write": wire.OpWrite}

type agentServer struct{ execs, streams map[string]program }

func (a agentServer) serve(s *session) error {
	for {
		line, err := s.in.ReadLine(wire.MaxLine)
		if err != nil {
			return err
		}
		a.writeReply(s, line)
		if err := s.out.Flush(); err != nil {
			return err
		}
	}
}

func (a agentServer) writeReply(s *session, line []byte) {
	switch action := findStringAfter(line, `"action":"`); action {
	case "ping":
		s.out.WriteString(pongLine)
	case "exec":
		s.out.Write(a.getExecReply(line))
	case "stream":
		p := a.streams[parseProgramName(line)]
		s.out.WriteString(startedLine)
		writeTimes(s.out, p.output, p.times)
		s.out.WriteString(exitLine)
	case "ls", "read", "write":
		s.out.Write(s.buildFileReply(fileOps[action], findStringAfter(line, `"path":"`), line))
		s.out.WriteByte('\n')
	default:
		fmt.Fprintf(s.out, `{"error":"unknown action: %s","exit_code":1}`+"\n", action)
	}
}

func (a agentServer) getExecReply(line []byte) []byte {
	var request struct{ Args []string }
	if bytes.Contains(line, []byte(sdkScriptMarker)) && json.Unmarshal(line, &request) == nil {
		return encodeExecLine(program{output: emulateScript(request.Args)})
	}
	return a.execs[parseProgramName(line)].output
}

func findStringAfter(line []byte, key string) string {
	_, rest, _ := bytes.Cut(line, []byte(key))
	value, _, _ := bytes.Cut(rest, []byte(`"`))
	return string(value)
}

func parseProgramName(line []byte) string {
	args := line[:max(0, bytes.LastIndex(line, []byte(`"]`)))]
	return string(args[bytes.LastIndexByte(args, '"')+1:])
}
