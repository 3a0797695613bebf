package daytonatest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"

	"github.com/rfb/rfb/internal/fake/cloud"
	"github.com/rfb/rfb/internal/websocket"
)

const (
	maxTerminalSize = 1000
	maxInputMessage = 64 << 10
	outputQueueSize = 256 // messages; a client that is further behind is disconnected
)

type terminalConfig struct {
	ID        string            `json:"id"`
	Cwd       string            `json:"cwd"`
	Envs      map[string]string `json:"envs"`
	Cols      int               `json:"cols"`
	Rows      int               `json:"rows"`
	LazyStart bool              `json:"lazyStart"`
}

// A terminal is a PTY session. It runs a login shell, and buffers no output for absent clients.
type terminal struct {
	terminalConfig
	cmd    *exec.Cmd
	remove func()

	mu      sync.Mutex
	master  *os.File // nil until it starts
	clients map[*websocket.Conn]chan []byte
}

// SetTerminalShell sets the program that later terminals run. The default is bash, and Daytona prefers zsh.
func (s *Server) SetTerminalShell(path string) { s.terminalShell.Store(&path) }

// CountTerminals returns the number of PTY sessions in all sandboxes.
func (s *Server) CountTerminals() (count int) {
	for range s.terminals.Range {
		count++
	}
	return count
}

func writeTerminalError(w http.ResponseWriter, status int, message string) {
	cloud.WriteJSON(w, status, map[string]string{"error": message})
}

// readTerminalConfig reads a request's body, or rejects the request.
func readTerminalConfig(w http.ResponseWriter, r *http.Request, config *terminalConfig) bool {
	err := cloud.ReadJSON(r, config)
	if err == nil && (min(config.Cols, config.Rows) < 1 || max(config.Cols, config.Rows) > maxTerminalSize) {
		err = fmt.Errorf("cols and rows must be from 1 to %d", maxTerminalSize)
	}
	if err != nil {
		writeTerminalError(w, http.StatusBadRequest, err.Error())
	}
	return err == nil
}

func (s *Server) createTerminal(w http.ResponseWriter, r *http.Request, m *cloud.Machine) {
	t := &terminal{terminalConfig: terminalConfig{Cols: 80, Rows: 24}, clients: map[*websocket.Conn]chan []byte{}}
	if !readTerminalConfig(w, r, &t.terminalConfig) {
		return
	}
	env, key := map[string]string{"TERM": "xterm-256color"}, m.ID+"/"+t.ID
	maps.Copy(env, t.Envs)
	t.cmd = m.NewCommand(env, *cmp.Or(s.terminalShell.Load(), new("bash")), "-i", "-l")
	t.cmd.Dir, t.remove = resolvePath(m, t.Cwd), func() { s.terminals.CompareAndDelete(key, t) }
	if t.ID == "" {
		writeTerminalError(w, http.StatusBadRequest, "session ID is required")
	} else if _, exists := s.terminals.LoadOrStore(key, t); exists {
		writeTerminalError(w, http.StatusConflict, "PTY session with ID '"+t.ID+"' already exists")
	} else if !t.LazyStart && t.start() != nil {
		t.remove()
		writeTerminalError(w, http.StatusInternalServerError, "failed to start PTY session")
	} else {
		cloud.WriteJSON(w, http.StatusCreated, map[string]string{"sessionId": t.ID})
	}
}

func (s *Server) findTerminal(r *http.Request) *terminal {
	value, _ := s.terminals.Load(r.PathValue("id") + "/" + r.PathValue("session"))
	t, _ := value.(*terminal)
	return t
}

func (t *terminal) start() (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.master != nil {
		return nil
	}
	if t.master, err = cloud.StartInTerminal(t.cmd, 0o620, t.Cols, t.Rows); err != nil {
		return err
	}
	go t.broadcastOutput()
	go func() {
		t.cmd.Wait()
		t.closeClients(t.cmd.ProcessState.ExitCode())
	}()
	return nil
}

func (t *terminal) broadcastOutput() {
	defer t.master.Close()
	for buffer := make([]byte, 32<<10); ; {
		size, err := t.master.Read(buffer)
		if err != nil {
			return
		}
		t.mu.Lock()
		for conn, queue := range t.clients {
			select {
			case queue <- bytes.Clone(buffer[:size]):
			default:
				delete(t.clients, conn)
				go conn.CloseWithStatus(websocket.CloseStatus{Code: 1008, Reason: "slow consumer"})
			}
		}
		t.mu.Unlock()
	}
}

// closeClients does not wait for their queued output, as the daemon does not.
func (t *terminal) closeClients(exitCode int) {
	t.remove()
	status := websocket.CloseStatus{Code: 1000, Reason: fmt.Sprintf(`{"exitCode":%d}`, exitCode)}
	if exitCode != 0 {
		status.Code = 1011
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for conn := range t.clients {
		conn.CloseWithStatus(status)
	}
	clear(t.clients)
}

func (s *Server) connectTerminal(w http.ResponseWriter, r *http.Request, m *cloud.Machine) {
	if protocol, _, _ := strings.Cut(r.Header.Get("Sec-WebSocket-Protocol"), ","); protocol != "" {
		w.Header().Set("Sec-WebSocket-Protocol", protocol)
	}
	conn, err := websocket.Accept(w, r)
	if err != nil {
		return
	}
	defer conn.Close()
	sendStatus := func(status, message string) {
		text, _ := json.Marshal(map[string]string{"type": "control", "status": status, "error": message})
		conn.Write(websocket.Text, text)
	}
	t := s.findTerminal(r)
	if t == nil || t.start() != nil {
		sendStatus("error", "Failed to connect to PTY session")
		return
	}
	ctx, cancel := context.WithCancel(m.Context())
	defer cancel()
	context.AfterFunc(ctx, conn.Close)
	queue := make(chan []byte, outputQueueSize)
	t.mu.Lock()
	t.clients[conn] = queue
	t.mu.Unlock()
	go func() {
		for ctx.Err() == nil {
			select {
			case data := <-queue:
				conn.Write(websocket.Binary, data)
			case <-ctx.Done():
			}
		}
	}()
	sendStatus("connected", "")
	for {
		_, input, err := conn.Read()
		if err != nil || len(input) > maxInputMessage {
			return
		}
		t.master.Write(input)
	}
}

func (s *Server) resizeTerminal(w http.ResponseWriter, r *http.Request, _ *cloud.Machine) {
	var size terminalConfig
	if !readTerminalConfig(w, r, &size) {
		return
	}
	t := s.findTerminal(r)
	if t == nil {
		writeTerminalError(w, http.StatusGone, "PTY session not found")
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.master == nil || cloud.ResizeTerminal(t.master, size.Cols, size.Rows) != nil {
		writeTerminalError(w, http.StatusInternalServerError, "cannot resize inactive PTY session")
		return
	}
	t.Cols, t.Rows = size.Cols, size.Rows
	cloud.WriteJSON(w, http.StatusOK, t.terminalConfig)
}

// deleteTerminal kills the shell and hangs up. Unlike the daemon, it does not search for the shell's descendants.
func (s *Server) deleteTerminal(w http.ResponseWriter, r *http.Request, _ *cloud.Machine) {
	t := s.findTerminal(r)
	if t == nil {
		writeTerminalError(w, http.StatusNotFound, "PTY session not found")
		return
	}
	t.closeClients(137)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.master != nil {
		t.cmd.Process.Kill()
		t.master.Close()
	}
	cloud.WriteJSON(w, http.StatusOK, map[string]string{"message": "PTY session deleted"})
}
