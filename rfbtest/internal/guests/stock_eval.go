package guests

import (
	"bufio"
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"github.com/rfb/rfb/internal/helper"
)

//go:embed stock_eval.py
var interpreterSource string

// pythonPaths maps a python3 on PATH to its executable. A version manager's shim needs the host's environment.
var pythonPaths sync.Map

func findPython() (string, error) {
	found, err := exec.LookPath("python3")
	if err != nil {
		return "", err
	}
	if path, isCached := pythonPaths.Load(found); isCached {
		return path.(string), nil
	}
	output, err := exec.Command(found, "-I", "-S", "-c", "import sys; print(sys.executable)").Output()
	path := strings.TrimSpace(string(output))
	if err == nil {
		pythonPaths.Store(found, path)
	}
	return path, err
}

// dialInterpreter connects to the sandbox's Python process, which starts at the first eval.
func (s *Sandbox) dialInterpreter() (net.Conn, error) {
	s.interpreterLock.Lock()
	defer s.interpreterLock.Unlock()
	socketPath := s.Dir + ".py"
	if conn, err := net.Dial("unix", socketPath); err == nil {
		return conn, nil
	}
	python, err := findPython()
	if err != nil {
		return nil, err
	}
	os.Remove(socketPath) // of a process that has exited
	// As a variable, the source matches no pattern of "pkill -f".
	argv := []string{python, "-c", `import os; exec(os.environ.pop("_source"))`, socketPath, strconv.Itoa(os.Getpid())}
	process, err := s.StartProcess(argv, s.Dir, []string{"_source=" + interpreterSource})
	if err != nil {
		return nil, err
	}
	if _, stderr, code, _ := s.collect(process, nil, noTimeout); code != 0 {
		return nil, fmt.Errorf("exit code %d: %s", code, stderr)
	}
	return net.Dial("unix", socketPath)
}

// serveStockEval forwards an eval. If the expression exits its thread, there is no reply.
func (c *conn) serveStockEval(line []byte, r *reply) {
	_, arguments, _ := bytes.CutLast(line, []byte(".take_over_connection("))
	session, _, _ := strings.Cut(string(arguments[:min(len(arguments), 100)]), ",")
	if _, isAltered := c.alteredSessions.Load(session); isAltered {
		r.finish(encodeASCIILine(object{"result": "'lost'", "exit_code": 0}))
		return
	}
	interpreter, err := c.dialInterpreter()
	if err != nil {
		r.finish(encodeASCIILine(buildExceptionReply("rfbtest: eval on the stock agent needs python3 on this machine: " + err.Error())))
		return
	}
	defer interpreter.Close()
	defer context.AfterFunc(c.Context(), func() { interpreter.Close() })()
	(&net.Buffers{line, []byte("\n")}).WriteTo(interpreter) // the read reports a failure
	replies := bufio.NewReader(interpreter)
	switch first, err := replies.ReadBytes('\n'); {
	case err != nil:
	case strings.HasPrefix(string(first), helper.GreetingPrefix) && !r.reset:
		r.send(first)
		c.forwardHelperSession(session, interpreter, replies)
	default:
		r.finish(first)
	}
}
