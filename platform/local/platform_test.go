//go:build linux && (amd64 || arm64)

package local

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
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

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/platform/local/internal/pid1"
)

func TestForkKeepsEveryKindOfChange(t *testing.T) {
	const describeScript = `stat -c '%n %F %a %h %s %Y' a b sparse pipe link; stat -c %b sparse; ls /etc/hosts /run 2>&1 || true; cat a`
	sb := newTestSandbox(t, Options{}, nil)
	runScript(t, sb, `echo one >a; ln a b; truncate -s 1G sparse; mkfifo pipe; ln -s a link; rm /etc/hosts; rmdir /run; mkdir /run dir; : >dir/x; touch -h -d @1000 *`)
	expected := runScript(t, sb, describeScript)
	fork := must(sb.Fork(t.Context(), 1, nil))(t)[0]
	runScript(t, sb, "echo later >a")
	requireNoError(t, sb.Delete(t.Context()))
	assertEqual(t, "files", runScript(t, fork, describeScript), expected)
	requireNoError(t, fork.Rename(t.Context(), "dir", "renamed"))
	assertEqual(t, "a renamed inherited directory", runScript(t, fork, "ls renamed; test ! -e dir"), "x\n")
}

func TestLongChainOfForksIsFlattened(t *testing.T) {
	sb := newTestSandbox(t, Options{}, nil)
	for generation := range maxLayerCount + 2 {
		runScript(t, sb, `: >kept$1; rm -rf dir swapped; mkdir dir; : >dir/$1; if [ $(($1 % 3)) = 0 ]; then : >swapped; else mkdir swapped; : >swapped/$1; fi; rm -f /etc/hosts`, fmt.Sprint(generation))
		fork := must(sb.Fork(t.Context(), 1, nil))(t)[0]
		assertEqual(t, "files", runScript(t, fork, "find . | sort; test ! -e /etc/hosts"), runScript(t, sb, "find . | sort"))
		requireNoError(t, sb.Delete(t.Context()))
		sb = fork
	}
	assertEqual(t, "layer count", len(must(os.ReadDir(filepath.Join(getSharedStateDir(), "data", layersDir)))(t)), 2)
}

func TestForkIsConsistentAndResumesTheParent(t *testing.T) {
	sb := newTestSandbox(t, Options{}, nil)
	job := must(sb.StartJob(t.Context(), []string{"sh", "-c", "while :; do echo >>a; echo >>z; echo; done"}, nil))(t)
	waitUntil(t, "the job writes", func() bool { return must(job.GetStatus(t.Context()))(t).End.Stdout > 0 })
	fork := must(sb.Fork(t.Context(), 1, nil))(t)[0]
	if lead := must(fork.Stat(t.Context(), "a"))(t).Size() - must(fork.Stat(t.Context(), "z"))(t).Size(); lead != 0 && lead != 1 {
		t.Errorf("the files differ by %d writes, expected 0 or 1", lead)
	}
	before := must(job.GetStatus(t.Context()))(t).End
	waitUntil(t, "the job continues", func() bool { return must(job.GetStatus(t.Context()))(t).End != before })
}

// startOriginServer listens on an address that NO_PROXY does not cover.
func startOriginServer(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Listener.Close()
	server.Listener = must(net.Listen("tcp", "127.0.0.2:0"))(t)
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// getThroughProxy makes a request as a program in the sandbox would.
func getThroughProxy(t *testing.T, sb *rfb.Sandbox, url string) *http.Response {
	conn := must(sb.DialPort(t.Context(), pid1.ProxyPort))(t)
	t.Cleanup(func() { conn.Close() })
	request := must(http.NewRequest(http.MethodGet, url, nil))(t)
	requireNoError(t, request.WriteProxy(conn))
	return must(http.ReadResponse(bufio.NewReader(conn), request))(t)
}

func TestSetNetworkAppliesToNewAndOpenConnections(t *testing.T) {
	server := startOriginServer(t, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	for _, persistent := range []bool{false, true} {
		sb := newTestSandbox(t, Options{Persistent: persistent}, nil)
		assertEqual(t, "by default", getThroughProxy(t, sb, server.URL).Status, pid1.BlockedStatus)
		requireNoError(t, sb.SetNetwork(t.Context(), rfb.Network{AllowedHosts: []string{"*"}}))
		assertEqual(t, "loopback under *", getThroughProxy(t, sb, server.URL).Status, pid1.BlockedStatus)
		requireNoError(t, sb.SetNetwork(t.Context(), rfb.Network{AllowedHosts: []string{server.Listener.Addr().String()}}))
		open, fork := getThroughProxy(t, sb, server.URL), must(sb.Fork(t.Context(), 1, nil))(t)[0]
		assertEqual(t, "listed", open.StatusCode, http.StatusOK)
		requireNoError(t, sb.SetNetwork(t.Context(), rfb.Network{}))
		_, err := io.ReadAll(open.Body)
		assertError(t, err, io.ErrUnexpectedEOF, "")
		assertEqual(t, "revoked", getThroughProxy(t, sb, server.URL).Status, pid1.BlockedStatus)
		assertEqual(t, "inherited", getThroughProxy(t, fork, server.URL).StatusCode, http.StatusOK)
		requireNoError(t, fork.Delete(t.Context()))
	}
}

func TestPersistentSandboxOutlivesItsCreator(t *testing.T) {
	server := startOriginServer(t, func(http.ResponseWriter, *http.Request) {})
	client := newClient(t, Options{})
	sb, killCreator := startOwner(t, client, "persistent")
	job := must(sb.StartJob(t.Context(), []string{"sh", "-c", "echo kept | tee file; exec sleep 600"}, nil))(t)
	killCreator()
	assertEqual(t, "network", getThroughProxy(t, sb, server.URL).StatusCode, http.StatusOK)
	waitUntil(t, "the job has written", func() bool { return must(job.GetStatus(t.Context()))(t).End.Stdout > 0 })
	requireNoError(t, sb.Suspend(t.Context()))
	resumed := must(client.Connect(t.Context(), sb.ID(), rfb.TransportAuto))(t)
	assertEqual(t, "state", resumed.Info().State, "stopped")
	assertEqual(t, "file", runScript(t, resumed, "cat file"), "kept\n")
	assertEqual(t, "network after a resume", getThroughProxy(t, resumed, server.URL).StatusCode, http.StatusOK)
	assertEqual(t, "job", must(job.GetStatus(t.Context()))(t), rfb.JobStatus{ExitCode: -1, Signal: rfb.SignalKill, End: rfb.JobCursor{Stdout: 5}})
}

func TestExpiredSandboxIsDeleted(t *testing.T) {
	sb := newTestSandbox(t, Options{}, &rfb.CreateOptions{TTL: time.Hour})
	cmd := sb.Command(t.Context(), "sleep", "600")
	requireNoError(t, cmd.Start())
	requireNoError(t, sb.SetTTL(t.Context(), 100*time.Millisecond))
	assertError(t, cmd.Wait(), rfb.ErrNotFound, "no longer exists")
	waitUntil(t, "its files are removed", func() bool {
		return len(must(os.ReadDir(filepath.Join(getSharedStateDir(), "data", sandboxesDir)))(t)) == 0
	})
}

func TestCanceledCreateLeavesNothing(t *testing.T) {
	for delay := time.Duration(0); delay < 20*time.Millisecond; delay += 4 * time.Millisecond {
		client := newClient(t, Options{})
		ctx, cancel := context.WithTimeout(t.Context(), delay)
		_, err := client.CreateSandboxes(ctx, "", 100, nil)
		cancel()
		assertError(t, err, context.DeadlineExceeded, "")
		requireNoError(t, client.Close())
		assertStoreIsEmpty(t, getSharedStateDir())
	}
}

func TestLimitsAreEnforcedOrRejected(t *testing.T) {
	client := newClient(t, Options{})
	parent, err := client.CreateSandbox(t.Context(), "", &rfb.CreateOptions{MemoryLimitMiB: 64, CPUCount: 1})
	if errors.Is(err, errors.ErrUnsupported) {
		assertError(t, err, nil, "systemd-run")
		assertStoreIsEmpty(t, getSharedStateDir())
		t.Skip(err)
	}
	sb := must(must(parent, err)(t).Fork(t.Context(), 1, nil))(t)[0]
	cgroups := must(readJSON[record](filepath.Join(getSharedStateDir(), "data", sandboxesDir, sb.ID(), recordFile)))(t).Cgroups
	runScript(t, sb, "! head -c 100000000 /dev/zero >/dev/shm/full")
	result := must(sb.Exec(t.Context(), []string{"dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1"}, nil))(t)
	assertEqual(t, "signal at the memory limit", result.Signal, rfb.SignalKill)

	start := time.Now()
	var minutes, seconds [2]float64
	times := runScript(t, sb, `for i in 1 2 3 4; do timeout 1 sh -c 'while :; do :; done' & done; wait; times`)
	must(fmt.Sscanf(strings.ReplaceAll(strings.Split(times, "\n")[1], "m", " "), "%f %fs %f %fs", &minutes[0], &seconds[0], &minutes[1], &seconds[1]))(t)
	if used, elapsed := seconds[0]+seconds[1], time.Since(start).Seconds(); used > elapsed+0.25 {
		t.Errorf("one CPU gave %.2f s in %.2f s", used, elapsed)
	}
	requireNoError(t, sb.Delete(t.Context()))
	for _, dir := range cgroups {
		_, err := os.Stat(dir)
		assertError(t, err, fs.ErrNotExist, "")
	}
}

func TestJobLogKeepsItsNewestPart(t *testing.T) {
	const totalSize = pid1.MaxLogSize * 3 / 2
	job := must(newTestSandbox(t, Options{}, nil).StartJob(t.Context(), []string{"sh", "-c", fmt.Sprint("yes | head -c ", totalSize)}, nil))(t)
	waitUntil(t, "the job has exited", func() bool { return !must(job.GetStatus(t.Context()))(t).Running })
	var output bytes.Buffer
	err := job.FollowOutput(t.Context(), &output, nil)
	assertError(t, err, rfb.ErrTruncated, fmt.Sprint(totalSize-output.Len()))
	assertEqual(t, "the newest part is intact", output.Len() >= pid1.MaxLogSize && !bytes.Contains(output.Bytes(), []byte{0}), true)
}

func TestFullDiskLosesNeitherFilesNorTheSandbox(t *testing.T) {
	dir := createPublicDir(t)
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=24m"); err != nil {
		t.Skipf("needs a small file system: %v", err)
	}
	t.Cleanup(func() { syscall.Unmount(dir, syscall.MNT_DETACH) })
	client := newClient(t, Options{StateDir: dir})
	sb := must(client.CreateSandbox(t.Context(), "", nil))(t)
	runScript(t, sb, "echo old >file; ! cat /dev/zero >filler 2>/dev/null")
	data := make([]byte, 1<<20)
	assertError(t, sb.WriteFile(t.Context(), "file", data, nil), syscall.ENOSPC, "")
	assertError(t, sb.WriteFile(t.Context(), "file", data, &rfb.WriteOptions{Append: true}), syscall.ENOSPC, "")
	_, err := client.CreateSandbox(t.Context(), "", nil)
	assertError(t, err, syscall.ENOSPC, "free some space")
	_, err = sb.Fork(t.Context(), 1, nil)
	assertError(t, err, syscall.ENOSPC, "free some space")
	err = must(sb.StartJob(t.Context(), []string{"sh", "-c", "seq 10000; exit 5"}, nil))(t).FollowOutput(t.Context(), nil, nil)
	assertError(t, err, rfb.ErrTruncated, "exit status 5")
	assertEqual(t, "files", runScript(t, sb, "cat file; ls -A"), "old\nfile\nfiller\n")
	assertEqual(t, "sandbox count", len(must(client.ListSandboxes(t.Context()))(t)), 1)
}

func TestNewRejectsUnusableOptions(t *testing.T) {
	newClient(t, Options{}) // skips where the machine forbids namespaces
	file, newer := createDecoy(t, 0o644), t.TempDir()
	requireNoError(t, os.WriteFile(newer+"/format", []byte("2\n"), 0o600))
	for expected, options := range map[string]Options{
		"not a directory; choose another": {StateDir: file},
		`has format "2"`:                  {StateDir: newer},
		"not an absolute path":            {StateDir: newer, OverlayDirs: []string{"relative"}},
		"no such file":                    {StateDir: newer, OverlayDirs: []string{newer + "/missing"}},
		"overlaps the state directory":    {StateDir: getSharedStateDir(), OverlayDirs: []string{sharedDir}},
		"expected >= 16":                  {StateDir: newer, MaxProcesses: -1},
	} {
		_, err := New(&options)
		assertError(t, err, nil, expected)
	}
}

func TestNewExplainsForbiddenNamespaces(t *testing.T) {
	// A sandbox is itself a machine that forbids them.
	output, _ := newTestSandbox(t, Options{}, nil).Command(t.Context(), getProbePath(), "probe", "own", "/tmp/state", "temporary").Output()
	assertError(t, errors.New(string(output)), nil, "cannot run local sandboxes: creating namespaces failed: operation not permitted")
}

func TestStateDirMayBeLongAndContainSeparatorsOfMountOptions(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("a,b:c d", 25))
	assertEqual(t, "output", runScript(t, newTestSandbox(t, Options{StateDir: dir}, nil), "pwd"), "/workspace\n")
}

func TestDefaultStoresSeeEachOthersSandboxes(t *testing.T) {
	newClient(t, Options{})
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	connect := func(options *Options) *rfb.RfbClient {
		return must(rfb.NewClient(&rfb.Options{Platform: must(New(options))(t)}))(t)
	}
	sb := must(connect(&Options{Persistent: true}).CreateSandbox(t.Context(), "", nil))(t)
	assertEqual(t, "output", runScript(t, must(connect(nil).Connect(t.Context(), sb.ID(), rfb.TransportAuto))(t), "echo ok"), "ok\n")
	requireNoError(t, connect(nil).DeleteSandbox(t.Context(), sb.ID()))
	assertStoreIsEmpty(t, os.Getenv("XDG_STATE_HOME")+"/rfb/local")
}

// The files are written as format 1 defines them, so this test must never change.
func TestStoreOfFormat1Opens(t *testing.T) {
	dir := t.TempDir()
	client := newClient(t, Options{StateDir: dir})
	const view = `"overlayDirs":["/usr"],"layers":["layer"]`
	for name, text := range map[string]string{
		"sandboxes/local-a/sandbox.json": `{"createdAt":"2027-01-01T00:00:00Z","persistent":true,"labels":{"k":"v"},"env":{"E":"env"},` +
			`"searchPath":"/usr/bin:/bin","maxProcesses":4096,"system":"gone",` + view + `}`,
		"sandboxes/local-a/0/workspace/upper": "upper\n", "layers/layer/0/workspace/lower": "lower\n", "layers/layer/1/empty": "",
		"snapshots/tag":                     `{"createdAt":"2027-01-01T00:00:00Z","branchedFrom":"local-a",` + view + `}`,
		"sandboxes/local-a/jobs/job/stdout": "out", "sandboxes/local-a/jobs/job/stdout.start": "", "sandboxes/local-a/jobs/job/stderr": "",
		"sandboxes/local-a/jobs/job/stderr.start": "", "sandboxes/local-a/jobs/job/status": strings.Repeat("\x00", 1<<18|7<<8),
	} {
		path := filepath.Join(dir, "data", name)
		requireNoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
	}
	requireNoError(t, setOwnership(dir+"/data"))
	sb := must(client.FindSandboxes(t.Context(), map[string]string{"k": "v"}))(t)[0]
	assertEqual(t, "sandbox", runScript(t, sb, "cat upper lower; echo $E"), "upper\nlower\nenv\n")
	output := must(must(sb.GetJob(t.Context(), "job"))(t).ReadOutput(t.Context(), rfb.JobCursor{}, 0))(t)
	assertEqual(t, "job", fmt.Sprint(string(output.Stdout), output.ExitCode), "out7")
	assertEqual(t, "snapshot", runScript(t, must(client.CreateSandbox(t.Context(), "tag", nil))(t), "ls"), "lower\n")
}

func TestInitImportsNothingThatNeedsPackageOS(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil || os.Getenv("TMPDIR") == os.Getenv("HOME") {
		t.Skip("needs the go command")
	}
	imports := must(exec.Command("go", "list", "-f", "{{.Imports}}", "./internal/pid1").Output())(t)
	assertEqual(t, "imports", string(imports), "[runtime slices sync syscall unsafe]\n")
}
