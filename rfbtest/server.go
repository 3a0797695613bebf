// Package rfbtest runs a forkd controller and its sandboxes inside a test, as
// net/http/httptest runs a web server.
//
// The server implements the real protocols and reproduces the real servers' bugs. Each
// sandbox is a temporary directory, and its commands are ordinary processes of
// the current user: it isolates nothing, so never give it untrusted code. Other
// users of the machine are denied access by random tokens and private sockets.
package rfbtest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/vm"
	"github.com/rfb/rfb/rfbtest/internal/controller"
	"github.com/rfb/rfb/rfbtest/internal/fault"
)

// A Server is a controller on loopback, and the sandboxes that it has created.
type Server struct {
	URL        string // of the controller
	Token      string // for the controller
	AgentToken string // for the agents; empty where they take none

	options       Options
	dir           string
	machineConfig vm.Config
	controller    *controller.Controller
	http          *http.Server
	client        *rfb.RfbClient
	serving       sync.WaitGroup
	log           requestLog
	bootCount     int // guarded by the controller's lock
	close         func() error
}

// NewServer starts a Server that is closed when the test ends. opts may be nil.
func NewServer(t testing.TB, opts *Options) *Server {
	t.Helper()
	s, err := Start(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// Start starts a Server, which the caller must close. opts may be nil.
func Start(opts *Options) (*Server, error) {
	s := &Server{Token: rand.Text(), options: *cmp.Or(opts, &Options{})}
	if s.options.Guest == RFBAgent && !s.options.Remote {
		s.AgentToken = rand.Text()
	}
	if s.options.Snapshots == nil {
		s.options.Snapshots = []string{"base"}
	}
	if err := s.start(); err != nil {
		vm.RemoveTree(s.dir)
		return nil, fmt.Errorf("rfbtest: %w", err)
	}
	return s, nil
}

func (s *Server) start() (err error) {
	if err := s.options.validate(); err != nil {
		return err
	}
	if s.dir, err = vm.CreateRootDir("rfbtest"); err != nil {
		return err
	}
	image, err := s.buildImage()
	if err != nil {
		return err
	}
	s.controller, err = controller.New(controller.Config{
		Token: s.Token, Dir: s.dir, Image: image, Tags: s.options.Snapshots,
		Released: s.options.Controller == ReleasedController, SharedTap: s.options.SharedTap,
		Hook: s.observeRequest, Boot: s.bootSandbox,
	})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.URL = "http://" + listener.Addr().String()
	if s.client, err = rfb.NewClient(s.ClientOptions()); err != nil {
		return errors.Join(err, listener.Close())
	}
	s.http, s.close = &http.Server{Handler: s.controller}, sync.OnceValue(s.stop)
	s.serving.Go(func() { s.http.Serve(listener) })
	return nil
}

func (s *Server) observeRequest(r fault.Request) fault.Fault {
	s.log.add(Request(r))
	if s.options.Fault == nil {
		return fault.Fault{}
	}
	return fault.Fault(s.options.Fault(Request(r)))
}

// Close terminates every sandbox with its processes and connections, removes the
// server's files, and waits for Handler and Fault to return.
func (s *Server) Close() error { return s.close() }

func (s *Server) stop() error {
	s.http.Close()
	s.serving.Wait()
	if err := errors.Join(s.controller.Close(), s.client.Close(), vm.RemoveTree(s.dir)); err != nil {
		return fmt.Errorf("rfbtest: close: %w", err)
	}
	return nil
}

// Restart emulates a reboot of the host. Every sandbox no longer exists, snapshots remain,
// and the workspaces that were running are stale.
func (s *Server) Restart() error { return s.controller.Restart() }

// SandboxIDs returns the ids that the controller lists, sorted.
func (s *Server) SandboxIDs() []string { return s.controller.ListSandboxIDs() }

// Dir returns the local path of a sandbox's workspace, or "" for an unknown id.
// With StockAgent and no Files, it exists only once a client has used it.
func (s *Server) Dir(id string) string {
	if guest := s.controller.GetGuest(id); guest != nil {
		return s.getWorkspaceDir(guest.Dir)
	}
	return ""
}
