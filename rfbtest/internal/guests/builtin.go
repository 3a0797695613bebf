package guests

import (
	"path"
	"strings"
)

// runBuiltin runs the programs that the RFB guests run inside themselves.
// The fourth, netprobe, dials a public address and is omitted.
func (s *Sandbox) runBuiltin(argv []string) (stdout string, code int, ok bool) {
	program, args := argv[0], argv[1:]
	if s.HasHandler() || strings.Contains(program, "/") && !path.IsAbs(program) {
		return "", 0, false
	}
	switch path.Base(program) {
	case "echo":
		if len(args) > 0 && args[0] == "-n" && !s.Old {
			return strings.Join(args[1:], " "), 0, true
		}
		return strings.Join(args, " ") + "\n", 0, true
	case "true":
		return "", 0, true
	case "false":
		return "", 1, true
	}
	return "", 0, false
}
