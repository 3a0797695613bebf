package conformance

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

var _ = registerBehaviors(behavior{"more connections than the RFB agent accepts do not deadlock", []string{"DialPort"}, func(t *testing.T, s *testSandbox) {
	if !*fullSize {
		t.Skip("requires -full")
	}
	port := s.startPortServer(t)
	var clients sync.WaitGroup
	for range 100 {
		clients.Go(func() {
			conn, err := s.DialPort(t.Context(), port)
			if assertErrorIs(t, err, nil); err == nil {
				defer conn.Close()
				time.Sleep(5 * time.Second) // so that all which can be open are open
				io.WriteString(conn, echoService)
				assertEcho(t, conn, []byte("x"))
			}
		})
	}
	clients.Wait()
}})

func TestDeletedSandboxFailsItsConnections(t *testing.T) {
	t.Parallel()
	runOnConfigs(t, mainConfigs[:3], nil, func(t *testing.T, server *rfbtest.Server) {
		s := &testSandbox{Sandbox: newSandbox(t, newClient(t, server.ClientOptions()))}
		port, _ := s.startPortServerJob(t)
		conn := s.dialService(t, port, echoService)
		assertEcho(t, conn, []byte("x"))
		requireNoError(t, s.Delete(t.Context()))
		requireNoError(t, conn.SetReadDeadline(time.Now().Add(30*time.Second)))
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %v, expected the connection to end", err)
		}
	})
}

func TestNewClientSweepsAbandonedStdin(t *testing.T) {
	t.Parallel()
	runOnConfigs(t, mainConfigs[:2], nil, func(t *testing.T, server *rfbtest.Server) {
		sb := newSandbox(t, server.Client())
		staged, live := filepath.Join(server.Dir(sb.ID()), ".rfb-"+strings.Repeat("A", 26)), filepath.Join(server.Dir(sb.ID()), ".rfb-"+strings.Repeat("B", 26))
		feederDir := filepath.Join(server.Dir(sb.ID()), "..", "tmp", ".rfb-"+strings.Repeat("A", 16)+"-stdin")
		past := time.Now().Add(-time.Hour)
		requireNoError(t, errors.Join(os.WriteFile(staged, nil, 0o600), os.WriteFile(live, nil, 0o600), os.Mkdir(feederDir, 0o700)))
		requireNoError(t, errors.Join(os.Chtimes(staged, past, past), os.Chtimes(feederDir, past, past)))
		other := must(newClient(t, server.ClientOptions()).Connect(t.Context(), sb.ID(), rfb.TransportAuto))(t)
		requireNoError(t, other.Command(t.Context(), "uname").Run())
		assertErrorIs(t, getError(os.Stat(staged)), fs.ErrNotExist)
		assertErrorIs(t, getError(os.Stat(feederDir)), fs.ErrNotExist)
		requireNoError(t, getError(os.Stat(live)))
	})
}
