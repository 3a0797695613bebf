package conformance

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/rfb/rfb"
)

// The test runs again in a process with its own mounts and network, which emulates
// the host. That starts a "VM" in a further namespace for each sandbox. All of
// them, and a decoy on the host, listen on one address.
const (
	netnsRole  = "RFB_TEST_NETNS_ROLE"
	sharedAddr = "127.0.0.1:7001"
)

func TestSharedGuestAddressRoutesByNetns(t *testing.T) {
	switch role := os.Getenv(netnsRole); role {
	case "":
		host := newRoleCommand(t, must(os.Executable())(t), "host")
		host.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET}
		output, err := host.CombinedOutput()
		if host.ProcessState == nil || strings.Contains(string(output), "--- SKIP") {
			t.Skipf("cannot create namespaces: %v %s", err, output)
		}
		if err != nil {
			t.Fatalf("%s", output)
		}
	case "host":
		emulateHost(t)
	default:
		startNamedAgent(t, role)
		fmt.Println("listening")
		io.Copy(io.Discard, os.Stdin)
	}
}

func newRoleCommand(t *testing.T, program, role string) *exec.Cmd {
	cmd := exec.Command(program, "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), netnsRole+"="+role)
	return cmd
}

func emulateHost(t *testing.T) {
	if err := syscall.Mount("tmpfs", "/var/run", "tmpfs", 0, ""); err != nil {
		t.Skip(err)
	}
	requireNoError(t, os.Mkdir("/var/run/netns", 0o700))
	startNamedAgent(t, "decoy")
	var vms []*exec.Cmd
	var records []map[string]any
	for _, id := range []string{"a", "b", "c"} {
		vm := startVM(t, id)
		vms = append(vms, vm)
		records = append(records, map[string]any{"id": id, "netns": id, "guest_addr": sharedAddr, "pid": vm.Process.Pid, "created_at_unix": time.Now().Unix()})
	}
	controller := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			t.Errorf("%s went through the controller", r.URL.Path)
		}
		json.NewEncoder(w).Encode(records)
	}))
	defer controller.Close()
	group := rfb.Group(must(newClient(t, &rfb.Options{BaseURL: controller.URL}).ListSandboxes(t.Context()))(t))
	assertEqual(t, "sandboxes", len(group), 3)
	requireNoError(t, group.Each(t.Context(), func(ctx context.Context, _ int, sb *rfb.Sandbox) error {
		for range 50 {
			sb.CloseIdleConnections()
			result, err := sb.Exec(ctx, []string{"whoami"}, nil)
			if err != nil {
				return err
			}
			assertEqual(t, "the sandbox that answered", result.StdoutText(), sb.ID())
		}
		return nil
	}))

	// A new VM reuses the first sandbox's namespace and address.
	requireNoError(t, vms[0].Process.Kill())
	vms[0].Wait()
	requireNoError(t, os.Remove("/var/run/netns/a"))
	startVM(t, "a")
	group[0].CloseIdleConnections()
	assertErrorIs(t, getError(group[0].Exec(t.Context(), []string{"whoami"}, nil)), rfb.ErrNotFound)
}

func startVM(t *testing.T, id string) *exec.Cmd {
	program := filepath.Join(t.TempDir(), "firecracker")
	requireNoError(t, os.Symlink(must(os.Executable())(t), program))
	vm := newRoleCommand(t, program, id)
	vm.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	must(vm.StdinPipe())(t) // the VM exits when its stdin closes
	lines := bufio.NewScanner(must(vm.StdoutPipe())(t))
	requireNoError(t, vm.Start())
	t.Cleanup(func() {
		vm.Process.Kill()
		vm.Wait()
	})
	for lines.Scan() && lines.Text() != "listening" {
	}
	requireNoError(t, os.Symlink(fmt.Sprintf("/proc/%d/ns/net", vm.Process.Pid), "/var/run/netns/"+id))
	return vm
}

// startNamedAgent starts an agent whose every command prints name.
func startNamedAgent(t *testing.T, name string) {
	enableLoopback(t)
	serveListener(t, must(net.Listen("tcp", sharedAddr))(t), func(conn net.Conn) {
		for requests := bufio.NewScanner(conn); requests.Scan(); {
			fmt.Fprintf(conn, `{"pong":true,"exit_code":0,"stdout":%q}`+"\n", name)
		}
	})
}

func enableLoopback(t *testing.T) {
	socket := must(syscall.Socket(syscall.AF_INET, syscall.SOCK_DGRAM, 0))(t)
	defer syscall.Close(socket)
	request := struct {
		name  [syscall.IFNAMSIZ]byte
		flags uint16
		_     [22]byte
	}{name: [syscall.IFNAMSIZ]byte{'l', 'o'}, flags: syscall.IFF_UP}
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(socket), syscall.SIOCSIFFLAGS, uintptr(unsafe.Pointer(&request))); errno != 0 {
		t.Skip(errno)
	}
}
