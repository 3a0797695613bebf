//go:build linux && (amd64 || arm64)

package local

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/rfb/rfb"
)

// compareSideBySide alternates the contenders, and reports the median time of each.
func compareSideBySide(b *testing.B, contenders map[string]func()) {
	samples := map[string][]time.Duration{}
	for b.Loop() {
		for name, run := range contenders {
			start := time.Now()
			run()
			samples[name] = append(samples[name], time.Since(start))
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, times := range samples {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, name+"-ms")
	}
}

func BenchmarkCommand(b *testing.B) {
	sb := newTestSandbox(b, Options{}, nil)
	for name, argv := range map[string][]string{"true": {"/bin/true"}, "64MiB": {"/usr/bin/head", "-c", "64M", "/dev/zero"}} {
		b.Run(name, func(b *testing.B) {
			compareSideBySide(b, map[string]func(){
				"rfb": func() {
					cmd := sb.Command(b.Context(), argv[0], argv[1:]...)
					cmd.Stdout, cmd.Stderr = io.Discard, new(strings.Builder)
					requireNoError(b, cmd.Run())
				},
				"os/exec": func() {
					cmd := exec.Command(argv[0], argv[1:]...)
					cmd.Stdout, cmd.Stderr = io.Discard, new(strings.Builder)
					requireNoError(b, cmd.Run())
				},
			})
		})
	}
}

// BenchmarkLifecycle creates a sandbox, runs one command and deletes it. $RFB_BENCH_BWRAP names
// bubblewrap 0.11 or later, and $RFB_BENCH_DOCKER the socket of an engine with the image rfb-bench.
func BenchmarkLifecycle(b *testing.B) {
	newTestSandbox(b, Options{}, nil) // skips where the machine forbids it
	client := must(rfb.NewClient(&rfb.Options{Platform: must(New(&Options{StateDir: getSharedStateDir()}))(b)}))(b)
	contenders := map[string]func(){"rfb": func() {
		sb := must(client.CreateSandbox(b.Context(), "", nil))(b)
		requireNoError(b, sb.Command(b.Context(), "true").Run())
		requireNoError(b, sb.Delete(b.Context()))
	}}
	contenders["rfb"]()
	if program := os.Getenv("RFB_BENCH_BWRAP"); program != "" {
		contenders["bwrap"] = func() { runBubblewrap(b, program) }
	}
	if socket := os.Getenv("RFB_BENCH_DOCKER"); socket != "" {
		contenders["docker"] = func() { runDocker(b, socket) }
	}
	compareSideBySide(b, contenders)
}

// runBubblewrap keeps the overlay's writes on disk, as a sandbox does.
func runBubblewrap(b *testing.B, program string) {
	dir := createPublicDir(b)
	requireNoError(b, os.Mkdir(dir+"/upper", 0o755))
	requireNoError(b, os.Mkdir(dir+"/work", 0o755))
	const options = "--unshare-all --die-with-parent --new-session --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --proc /proc --dev /dev"
	must(exec.Command(program, append(strings.Fields(options), "--overlay-src", "/usr", "--overlay", dir+"/upper", dir+"/work", "/usr", "true")...).Output())(b)
	requireNoError(b, store(sharedDir).removeTree(".", filepath.Base(dir)))
}

func runDocker(b *testing.B, socket string) {
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}
	defer transport.CloseIdleConnections()
	request := func(method, path, body string) (id string) {
		req := must(http.NewRequest(method, "http://docker"+path, strings.NewReader(body)))(b)
		req.Header.Set("Content-Type", "application/json")
		response := must(transport.RoundTrip(req))(b)
		defer response.Body.Close()
		data := must(io.ReadAll(response.Body))(b)
		if response.StatusCode >= http.StatusBadRequest {
			b.Fatalf("%s: %s", path, data)
		}
		var created struct{ ID string }
		json.Unmarshal(data, &created) // only a create has a JSON body
		return created.ID
	}
	container := "/containers/" + request("POST", "/containers/create", `{"Image":"rfb-bench","Cmd":["/busybox","sleep","60"],"HostConfig":{"NetworkMode":"none"}}`)
	request("POST", container+"/start", "")
	request("POST", "/exec/"+request("POST", container+"/exec", `{"Cmd":["/busybox","true"],"AttachStdout":true}`)+"/start", "{}")
	request("DELETE", container+"?force=true", "")
}

func createBenchTree() fstest.MapFS {
	tree := fstest.MapFS{}
	for index := range 5000 {
		tree[fmt.Sprintf("d%d/f%d", index%100, index)] = &fstest.MapFile{Data: []byte(strings.Repeat(fmt.Sprintln("line", index), 200))}
	}
	return tree
}

// BenchmarkFork forks a sandbox with 5,000 files. Deleting the children is not timed.
func BenchmarkFork(b *testing.B) {
	const furtherCount = 20
	sb := newTestSandbox(b, Options{}, nil)
	requireNoError(b, sb.CopyFS(b.Context(), ".", createBenchTree()))
	var first, all time.Duration
	timeFork := func(count int) time.Duration {
		start := time.Now()
		defer must(sb.Fork(b.Context(), count, nil))(b).Delete(b.Context())
		return time.Since(start)
	}
	for b.Loop() {
		first += timeFork(1)
		all += timeFork(1 + furtherCount)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(first.Seconds()*1000/float64(b.N), "first-ms")
	b.ReportMetric((all-first).Seconds()*1000/float64(b.N)/furtherCount, "further-ms")
}

func BenchmarkTree(b *testing.B) {
	sb, src := newTestSandbox(b, Options{}, nil), b.TempDir()
	requireNoError(b, os.CopyFS(src, createBenchTree()))
	must(sb.UploadDir(b.Context(), src, "tree", nil))(b)
	compareSideBySide(b, map[string]func(){
		"UploadDir":   func() { must(sb.UploadDir(b.Context(), src, generateName(), nil))(b) },
		"DownloadDir": func() { must(sb.DownloadDir(b.Context(), "tree", b.TempDir(), nil))(b) },
		"cp-a":        func() { requireNoError(b, exec.Command("cp", "-a", src, b.TempDir()).Run()) },
		"SearchFiles": func() { must(sb.SearchFiles(b.Context(), "tree", "line 4999", nil))(b) },
		"grep-r":      func() { must(exec.Command("grep", "-rn", "line 4999", src).Output())(b) },
	})
}

// Benchmark500Sandboxes reports the memory as the change in the machine's, which includes the kernel's share.
func Benchmark500Sandboxes(b *testing.B) {
	const count = 500
	client := newClient(b, Options{})
	for b.Loop() {
		before, start := readMemoryKiB(b), time.Now()
		group := must(client.CreateSandboxes(b.Context(), "", count, nil))(b)
		requireNoError(b, group.Each(b.Context(), func(ctx context.Context, _ int, sb *rfb.Sandbox) error { return sb.Command(ctx, "true").Run() }))
		b.ReportMetric(time.Since(start).Seconds(), "create+command-s")
		for name, size := range readMemoryKiB(b) {
			b.ReportMetric(float64(size-before[name])/1024/count, name+"-MiB/sandbox")
		}
		requireNoError(b, group.Delete(b.Context()))
	}
}

func readMemoryKiB(b *testing.B) map[string]int {
	sizes := map[string]int{}
	groups := map[string]string{"AnonPages:": "process", "Mapped:": "process", "Slab:": "kernel", "KernelStack:": "kernel", "PageTables:": "kernel", "Percpu:": "kernel"}
	for line := range strings.Lines(string(must(os.ReadFile("/proc/meminfo"))(b))) {
		var name string
		var size int
		if fmt.Sscan(line, &name, &size); groups[name] != "" {
			sizes[groups[name]] += size
		}
	}
	return sizes
}
