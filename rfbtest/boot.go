package rfbtest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/rfb/rfb/internal/fake/vm"
	"github.com/rfb/rfb/rfbtest/internal/controller"
	"github.com/rfb/rfb/rfbtest/internal/fault"
	"github.com/rfb/rfb/rfbtest/internal/guests"
)

// getWorkspaceDir returns the workspace within a machine's or a snapshot's directory.
func (s *Server) getWorkspaceDir(dir string) string {
	if s.options.Guest == StockAgent {
		return filepath.Join(dir, "tmp", "workspace")
	}
	return filepath.Join(dir, "workspace")
}

// buildImage creates the directory that initial snapshots are copied from, and sets machineConfig.
func (s *Server) buildImage() (image string, err error) {
	image = filepath.Join(s.dir, "image")
	switch {
	case s.options.Files != nil:
		err = os.CopyFS(s.getWorkspaceDir(image), s.options.Files)
	case s.options.Guest == StockAgent:
		err = os.Mkdir(image, 0o755) // stock images have no workspace
	default:
		err = os.MkdirAll(s.getWorkspaceDir(image), 0o755)
	}
	if err != nil {
		return "", fmt.Errorf("copy Files: %w", err)
	}
	s.machineConfig.Path = os.Getenv("PATH")
	if s.options.Handler != nil {
		s.machineConfig.Handler = s.handleCommand
	} else if s.options.BareImage {
		s.machineConfig.Path = filepath.Join(s.dir, "bin")
		err = createMinimalPath(s.machineConfig.Path)
	}
	return image, err
}

func createMinimalPath(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	for name, program := range map[string]string{"sh": "sh", "bash": "sh", "sleep": "sleep"} {
		target, err := exec.LookPath(program)
		if err == nil {
			err = os.Symlink(target, filepath.Join(dir, name))
		}
		if err != nil {
			return fmt.Errorf("BareImage: %w", err)
		}
	}
	return nil
}

// bootSandbox starts a sandbox. Its directory has a short name, since a socket's path must be short.
func (s *Server) bootSandbox(id, image string) (*controller.Guest, error) {
	s.bootCount++
	number := strconv.Itoa(s.bootCount)
	machine, err := vm.NewMachine(id, filepath.Join(s.dir, number), image, s.machineConfig)
	if err != nil {
		return nil, err
	}
	guest := &controller.Guest{Machine: machine, Addr: "127.0.0.1:0", Netns: "rfbtest-" + number}
	hook := func(r fault.Request) fault.Fault {
		guest.WaitWhilePaused()
		if !guest.IsRunning() {
			return fault.Fault{Drop: true}
		}
		return s.observeRequest(r)
	}
	sandbox := &guests.Sandbox{
		Machine: machine, Workspace: s.getWorkspaceDir(machine.Dir), Hook: hook, LossyIO: s.options.LossyIO,
		Old: s.options.Guest == OldRFBAgent || s.options.Guest == OldZBRTGuest,
	}
	agent := guests.NewAgent(sandbox)
	guest.ServeProxied = func(conn net.Conn) { agent.Serve(conn, "") }
	if s.options.Guest == StockAgent {
		guest.ServeProxied = sandbox.ServeStock
	}
	switch {
	case s.options.Remote:
	case s.options.Guest == RFBAgent:
		guest.Netns = ""
		guest.Addr, err = startListener(machine, "tcp", "127.0.0.1:0", func(conn net.Conn) { agent.Serve(conn, s.AgentToken) })
	case s.options.usesZBRT():
		guest.Netns, guest.Addr = "", "uds:"+getSocketPath(machine)+"@5000"
		_, err = startListener(machine, "unix", getSocketPath(machine), sandbox.ServeZBRT)
	default:
		_, err = startListener(machine, "unix", getSocketPath(machine), guest.ServeProxied)
	}
	if err != nil {
		return nil, errors.Join(err, machine.Close())
	}
	return guest, nil
}

func getSocketPath(machine *vm.Machine) string { return machine.Dir + ".sock" }

func startListener(machine *vm.Machine, network, address string, serve func(net.Conn)) (bound string, err error) {
	const maxSocketPath = 103
	listener, err := net.Listen(network, address)
	if err != nil && len(address) > maxSocketPath {
		return "", fmt.Errorf("%w: socket path is %d bytes, maximum is %d; set a shorter TMPDIR", err, len(address), maxSocketPath)
	} else if err != nil {
		return "", err
	}
	machine.ServeListener(listener, serve)
	return listener.Addr().String(), nil
}
