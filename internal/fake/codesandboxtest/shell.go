package codesandboxtest

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
	"github.com/rfb/rfb/internal/msgpack"
)

const (
	maxRows        = 10000
	smallReplySize = 400 // bytes; a terminal that prints more may be carrying a download
	lateDelay      = 300 * time.Millisecond
	// drainTimeout is how long output may follow an exit while another process has the terminal open.
	drainTimeout = time.Second
)

// A shell is a command in a terminal: one stream of text, with CRLF line ends and the platform's own messages.
type shell struct {
	id      string
	cmd     *exec.Cmd
	renamed chan struct{}
	rename  func() // closes renamed

	// Guarded by the server's mutex.
	name, status string
	rows         []any
	subscribers  []*session
}

func (sh *shell) describe() msgpack.Map {
	return msgpack.Map{
		"shellId": sh.id, "name": sh.name, "status": sh.status, "shellType": "TERMINAL",
		"buffer": slices.Clone(sh.rows[max(0, len(sh.rows)-maxRows):]),
	}
}

func (r *request) createShell() {
	sh, output, timing, err := r.startShell()
	if err != nil {
		r.sendReply(nil, err)
		return
	}
	sendShell := func() {
		var result msgpack.Map
		r.withLock(func() { result = sh.describe() })
		r.sendReply(result, nil)
	}
	r.sendNotification("shell/exit", msgpack.Map{"shellId": "another-client's", "shellType": "TERMINAL", "exitCode": 9})
	if timing == BeforeReply || timing == InReply {
		defer sendShell()
	} else {
		sendShell()
	}
	if timing == Late {
		select {
		case <-sh.renamed:
		case <-time.After(lateDelay):
		}
	}
	r.forwardOutput(sh, output)
}

func (r *request) startShell() (sh *shell, output *os.File, timing Timing, err error) {
	output, input, err := os.Pipe()
	if err != nil {
		return nil, nil, 0, err
	}
	defer input.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	command := r.params.GetString("command")
	r.commands = append(r.commands, command)
	if r.fault == NoContainer || r.vm.setup.remainingStages > 0 || r.vm.setup.failed {
		command = "echo 'Error: can only create exec sessions on running containers: container is not running'; exit 125"
	}
	r.lastID++
	sh = &shell{id: fmt.Sprint("sh", r.lastID), name: "zsh", status: "RUNNING", renamed: make(chan struct{})}
	sh.rename = sync.OnceFunc(func() { close(sh.renamed) })
	sh.cmd = r.vm.NewCommand(r.vm.imageEnv, findInterpreter(), "-c", command)
	sh.cmd.Dir, sh.cmd.Stdout, sh.cmd.Stderr = r.vm.ResolvePath(r.params.GetString("cwd")), input, input
	if _, err = sh.cmd.StdinPipe(); err == nil { // a terminal's input never ends
		err = sh.cmd.Start()
	}
	if err != nil {
		output.Close()
		return nil, nil, 0, err
	}
	if r.timing != InReply {
		sh.subscribers = []*session{r.session}
	}
	r.vm.shells[sh.id] = sh
	return sh, output, r.timing, nil
}

// findInterpreter returns a substitute for zsh. The vendor's client needs "source".
var findInterpreter = sync.OnceValue(func() string {
	if _, err := exec.LookPath("bash"); err != nil {
		return "sh"
	}
	return "bash"
})

// forwardOutput sends a shell's output and exit notifications, and then removes the shell.
func (r *request) forwardOutput(sh *shell, output *os.File) {
	defer output.Close()
	boot := r.vm.Context()
	exited := make(chan int, 1)
	go func() {
		sh.cmd.Wait()
		sendSIGHUP(sh.cmd)
		exited <- cloud.GetExitCode(sh.cmd)
	}()
	r.emitOutput(sh, "[CODESANDBOX]: Running the command in the container\n")
	r.copyOutput(sh, output, exited)
	code := <-exited
	if boot.Err() != nil {
		return
	}
	if code != 0 {
		r.emitOutput(sh, fmt.Sprintf("Error: failed to exec in podman container: exit status %d\n", code))
	}
	r.updateAndNotify(sh, "shell/exit", msgpack.Map{"shellId": sh.id, "shellType": "TERMINAL", "exitCode": code}, func() {
		sh.status = map[bool]string{true: "FINISHED", false: "ERROR"}[code == 0]
		delete(r.vm.shells, sh.id)
	})
}

func (r *request) copyOutput(sh *shell, output *os.File, exited chan int) {
	chunk := make([]byte, 4095) // not a multiple of the line length
	for sent := 0; ; {
		hasExited := len(exited) > 0
		output.SetReadDeadline(time.Now().Add(drainTimeout))
		n, err := output.Read(chunk)
		text := string(chunk[:n])
		if lines := strings.SplitAfterN(text, "\n", 4); r.fault == LoseOutput && len(lines) == 4 {
			text, r.fault = lines[0]+lines[1]+lines[3], noFault
		}
		if sent += n; sent > smallReplySize && r.ConsumeTruncation() {
			r.emitOutput(sh, text[:len(text)/2])
			r.conn.Close()
		} else if n > 0 {
			r.emitOutput(sh, text)
		}
		if err == io.EOF || err != nil && hasExited {
			return
		}
	}
}

func (c *session) emitOutput(sh *shell, text string) {
	text = strings.ToValidUTF8(strings.ReplaceAll(text, "\n", "\r\n"), "\uFFFD")
	c.updateAndNotify(sh, "shell/out", msgpack.Map{"shellId": sh.id, "out": text}, func() { sh.rows = append(sh.rows, text) })
}

// updateAndNotify changes a shell and notifies its subscribers.
func (c *session) updateAndNotify(sh *shell, method string, params msgpack.Map, change func()) {
	var subscribers []*session
	c.withLock(func() {
		change()
		subscribers = sh.subscribers
	})
	for _, subscriber := range subscribers {
		subscriber.sendNotification(method, params)
	}
}

// handleShellRequest runs with mu held.
func (r *request) handleShellRequest() (msgpack.Map, error) {
	id := r.params.GetString("shellId")
	sh := r.vm.shells[id]
	switch {
	case r.method == "shell/list":
		shells := []any{}
		for _, sh := range r.vm.shells {
			shells = append(shells, sh.describe())
		}
		return msgpack.Map{"shells": shells}, nil
	case r.method == "shell/open" && id == setupShell:
		sh = &shell{id: id, status: "RUNNING", rows: []any{strings.ReplaceAll(r.vm.setup.log, "\n", "\r\n")}}
	case sh == nil:
		return nil, fmt.Errorf("shell with id %s does not exist", id)
	case r.method == "shell/open":
		sh.subscribers = append(sh.subscribers, r.session)
	case r.method == "shell/rename":
		sh.name = r.params.GetString("name")
		sh.rename()
	default:
		cloud.KillGroup(sh.cmd)
		delete(r.vm.shells, id)
		r.sendNotification("shell/terminate", msgpack.Map{"shellId": id, "author": "sdk"})
	}
	return sh.describe(), nil
}
