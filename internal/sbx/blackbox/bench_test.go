//go:build linux

package blackbox

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

const roundTrip = 50 * time.Millisecond

var transferMiB = flag.Int("transfer-mib", 1024, "size of the file in BenchmarkTransfer")

func reportPeakRSS(b *testing.B, cmd *exec.Cmd) { b.ReportMetric(measurePeakMiB(b, cmd), "peak-MiB") }

// BenchmarkStart compares sbx list with Node importing the SDKs that the npm tool needs.
func BenchmarkStart(b *testing.B) {
	b.Run("sbx-list", func(b *testing.B) {
		u := newUser(b, "E2B_API_KEY=e2b_0123456789abcdefwxyz")
		for b.Loop() {
			u.newCommand("list").assertExitCode(0).assertStdoutContains("e2b")
		}
		reportPeakRSS(b, u.newCommand("list").cmd)
	})
	b.Run("node-import", func(b *testing.B) {
		node := newNodeImportCommand(b)
		for b.Loop() {
			if output, err := node().CombinedOutput(); err != nil {
				b.Fatalf("%v\n%s", err, output)
			}
		}
		reportPeakRSS(b, node())
	})
}

func newNodeImportCommand(b *testing.B) func() *exec.Cmd {
	u := newUser(b)
	peers, err := filepath.Abs(cmp.Or(os.Getenv("PEERS_DIR"), "../../../.peers"))
	u.assertNoError(err)
	script := ""
	for peer, sdk := range map[string]string{"daytona": "@daytonaio/sdk", "e2b": "e2b", "codesandbox": "@codesandbox/sdk"} {
		modules := filepath.Join(peers, peer, "node_modules")
		if _, err := os.Stat(filepath.Join(modules, sdk)); err != nil {
			b.Skipf("%s is not installed; run make interop", sdk)
		}
		u.writeFile(peer+"/index.mjs", fmt.Sprintf("import %q;\n", sdk))
		u.assertNoError(os.Symlink(modules, u.getLocalPath(peer+"/node_modules")))
		script += fmt.Sprintf("import './%s/index.mjs';\n", peer)
	}
	u.writeFile("main.mjs", script)
	return func() *exec.Cmd {
		cmd := exec.Command("node", "main.mjs")
		cmd.Dir, cmd.Env = u.dir, []string{}
		return cmd
	}
}

func benchOnTargets(b *testing.B, bench func(*testing.B, *session)) {
	for _, tg := range targets {
		b.Run(tg.name, func(b *testing.B) { bench(b, tg.newSession(b).createSandbox()) })
	}
}

// BenchmarkTransfer is for its peak-MiB. Its speed is mostly the fakes'.
func BenchmarkTransfer(b *testing.B) {
	for _, c := range []struct{ name, direction, path string }{
		{"upload", "upload", "dir/big"}, {"download", "download", "dir/big"},
		{"upload-directory", "upload", "dir"}, {"download-directory", "download", "dir"},
	} {
		b.Run(c.name, func(b *testing.B) {
			benchOnTargets(b, func(b *testing.B, s *session) {
				from, to := s.getLocalPath("dir/big"), s.getRemotePath("dir/big")
				if c.direction == "download" {
					from, to = to, from
				}
				writeRandomFile(s.user, from, *transferMiB)
				b.SetBytes(int64(*transferMiB) << 20)
				for b.Loop() {
					cmd := exec.Command(binary, c.direction, "-s", s.id, c.path, c.path)
					cmd.Dir, cmd.Env = s.dir, s.env
					reportPeakRSS(b, cmd)
				}
				s.assertNoError(exec.Command("cmp", from, to).Run())
			})
		})
	}
}

func writeRandomFile(u *user, path string, sizeMiB int) {
	u.assertNoError(os.MkdirAll(filepath.Dir(path), 0o755))
	file, err := os.Create(path)
	u.assertNoError(err)
	block := generateRandomData(1 << 20)
	for range sizeMiB {
		_, err := file.WriteString(block)
		u.assertNoError(err)
	}
	u.assertNoError(file.Close())
}

// measureRoundTrips times a command at a 50 ms round trip. requests/op counts all of
// them. trips/op is how many came one after another: the time that a delay adds,
// over that delay. Neither includes TCP or TLS handshakes.
func measureRoundTrips(b *testing.B, s *session, command func()) {
	timeAt := func(delay time.Duration) time.Duration {
		s.fake.SetDelay(delay)
		start := time.Now()
		command()
		return time.Since(start)
	}
	const long = 10 * roundTrip // so that the machine's noise is small beside it
	trips := float64(timeAt(long+roundTrip)-timeAt(roundTrip)) / float64(long)
	before := s.countRequests()
	for b.Loop() {
		command()
	}
	b.ReportMetric(float64(s.countRequests()-before)/float64(b.N), "requests/op")
	b.ReportMetric(trips, "trips/op")
}

func BenchmarkRunTrue(b *testing.B) {
	benchOnTargets(b, func(b *testing.B, s *session) {
		measureRoundTrips(b, s, func() { s.newSandboxCommand("run", "true").assertExitCode(0) })
	})
}

func BenchmarkUpload2000Files(b *testing.B) {
	benchOnTargets(b, func(b *testing.B, s *session) {
		random := generateRandomData(2000 * 256)
		for i := range 2000 { // 2 KiB each, which compress about as source code does
			s.writeFile(fmt.Sprintf("tree/%d/%d.txt", i/50, i), strings.Repeat(fmt.Sprintf("%x", random[i*256:][:256]), 4))
		}
		copies := 0
		measureRoundTrips(b, s, func() {
			copies++
			s.newSandboxCommand("upload", "tree", strconv.Itoa(copies)).assertExitCode(0)
		})
		s.assertTree(s.getRemotePath(strconv.Itoa(copies)), s.describeTree(s.getLocalPath("tree")))
	})
}

// BenchmarkOutput measures the throughput of a command's output.
func BenchmarkOutput(b *testing.B) {
	const sizeMiB = 16
	benchOnTargets(b, func(b *testing.B, s *session) {
		writeRandomFile(s.user, s.getRemotePath("big"), sizeMiB)
		b.SetBytes(sizeMiB << 20)
		for b.Loop() {
			if p := s.newSandboxCommand("run", "cat big").assertExitCode(0); len(p.stdout.String()) != sizeMiB<<20 {
				p.failTest("expected %d MiB", sizeMiB)
			}
		}
	})
}
