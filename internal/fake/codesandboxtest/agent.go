package codesandboxtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rfb/rfb/internal/msgpack"
	"github.com/rfb/rfb/internal/websocket"
)

// A session is one client's connection to a VM's agent.
type session struct {
	*Server
	vm     *vm
	conn   *websocket.Conn
	joined bool // guarded by mu
}

// A request is one call. It is answered once, perhaps before its work is done.
type request struct {
	*session
	id     int64
	method string
	params msgpack.Map
	fault  Fault
}

func (s *Server) serveAgent(w http.ResponseWriter, r *http.Request) {
	token := r.URL.Query().Get("token")
	s.mu.Lock()
	v := s.tokens[token]
	delete(s.tokens, token)
	s.mu.Unlock()
	switch {
	case r.Header.Get("Authorization") != "":
		http.Error(w, "the API key does not belong here", http.StatusBadRequest)
	case v == nil || !v.IsRunning():
		http.Error(w, "bad token", http.StatusUnauthorized)
	default:
		if conn, err := websocket.Accept(w, r); err == nil {
			(&session{Server: s, vm: v, conn: conn}).run()
		}
	}
}

func (c *session) run() {
	c.withLock(func() { c.vm.clients = append(c.vm.clients, c) })
	var calls sync.WaitGroup
	defer calls.Wait()
	defer c.withLock(func() {
		c.vm.clients = slices.DeleteFunc(c.vm.clients, func(other *session) bool { return other == c })
	})
	defer c.conn.Close()
	defer context.AfterFunc(c.vm.Context(), c.conn.Close)()
	for {
		kind, data, err := c.conn.Read()
		if err != nil {
			return
		}
		if kind == websocket.Text {
			c.conn.Write(websocket.Text, nil)
			continue
		}
		message, err := msgpack.Decode(data)
		id, hasID := message.GetInt("id")
		if err != nil || !hasID || message.GetMap("params") == nil {
			return
		}
		method := message.GetString("method")
		c.withLock(func() { c.calls = append(c.calls, method) })
		// Calls that overlap finish in any order.
		calls.Go((&request{c, id, method, message.GetMap("params"), c.takeFault(method)}).serve)
	}
}

func (s *Server) withLock(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (c *session) sendNotification(method string, params msgpack.Map) {
	c.conn.Write(websocket.Binary, msgpack.Encode(msgpack.Map{"method": method, "params": params}))
}

func (r *request) serve() {
	time.Sleep(r.GetDelay())
	var joined bool
	r.withLock(func() {
		r.joined = r.joined || r.method == "client/join"
		joined = r.joined
	})
	switch {
	case !joined || r.fault == Reject:
		r.sendReply(nil, errors.New("the agent is not ready"))
	case r.method == "shell/create":
		r.createShell()
	default:
		r.sendReply(r.dispatchMethod())
	}
}

func (r *request) dispatchMethod() (result msgpack.Map, err error) {
	switch r.method {
	case "client/join":
		r.sendNotification("system/metrics", msgpack.Map{"cpu": msgpack.Map{"used": 0.5}})
		return msgpack.Map{"workspacePath": r.vm.Dir}, nil
	case "system/update":
		return nil, nil
	case "port/list":
		return msgpack.Map{"list": []any{}}, nil
	case "setup/get":
		r.withLock(func() { result = r.vm.setup.advance() })
		if result["state"] == "IDLE" || result["state"] == "IN_PROGRESS" {
			r.scheduleSetupProgress()
		}
		return result, nil
	case "shell/open", "shell/list", "shell/rename", "shell/terminate":
		r.withLock(func() { result, err = r.handleShellRequest() })
		return result, err
	case "fs/writeFile", "fs/readFile", "fs/mkdir", "fs/remove", "fs/stat":
		return r.handleFileRequest()
	}
	return nil, fmt.Errorf("unknown method %s", r.method)
}

// scheduleSetupProgress advances the setup for a client that waits for notifications and
// does not poll.
func (c *session) scheduleSetupProgress() {
	const interval = 500 * time.Millisecond
	boot := c.vm.Context()
	time.AfterFunc(interval, func() {
		var progress msgpack.Map
		c.withLock(func() {
			if boot.Err() == nil {
				progress = c.vm.setup.advance()
			}
		})
		if progress != nil {
			c.sendNotification("setup/progress", progress)
		}
		if progress["state"] == "IN_PROGRESS" {
			c.scheduleSetupProgress()
		}
	})
}

func (r *request) sendReply(result msgpack.Map, err error) {
	const codeCritical, codeFile = 0, 102
	if r.fault == LoseReply {
		r.conn.Close()
		return
	}
	message := msgpack.Map{"id": r.id, "method": r.method, "status": 0, "result": result}
	if err != nil {
		failure := msgpack.Map{"code": codeCritical, "message": err.Error()}
		if errno := syscall.Errno(0); errors.As(err, &errno) {
			failure["code"], failure["data"] = codeFile, msgpack.Map{"errno": int(errno)}
		}
		message = msgpack.Map{"id": r.id, "status": 1, "error": failure}
	}
	r.conn.Write(websocket.Binary, msgpack.Encode(message))
}

func (s *Server) listSessions() (sessions []*session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.vms {
		sessions = append(sessions, v.clients...)
	}
	return sessions
}

// CountConnections returns the number of open connections to all agents.
func (s *Server) CountConnections() int { return len(s.listSessions()) }

// DropConnections closes every connection to an agent. The VMs and their terminals keep running.
func (s *Server) DropConnections() {
	for _, c := range s.listSessions() {
		c.conn.Close()
	}
}
