//go:build linux

package changeset

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

// BenchmarkGetChanges compares GetChanges on the local platform with git status on a cold
// index, which has no stat data, so that both hash every file. One of 20,000 files is edited.
func BenchmarkGetChanges(b *testing.B) {
	for _, fileSize := range []int{100, 4 << 10, 16 << 10} {
		b.Run(fmt.Sprintf("%dB", fileSize), func(b *testing.B) {
			files := tree{".gitignore": "*.log\nnode_modules/\n/build\n"}
			for i := range 20_000 {
				files[fmt.Sprintf("module%d/package%d/file%d.go", i/1000, i/20, i)] = strings.Repeat(fmt.Sprintf("// %6d\n", i), fileSize/10)
			}
			p := uploadProject(b, createLocalSandbox(b), files, &rfb.DirOptions{GitIgnore: true}).runScript("echo >>module0/package0/file0.go")
			runGit(b, p.dir, "", "init")
			runGit(b, p.dir, "", "add", ".")
			runGit(b, p.dir, "", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "gc.auto=0", "commit", "-qm", "baseline")
			var gitTime time.Duration
			for b.Loop() {
				assertFiles(b, p.getChanges(), Change{"module0/package0/file0.go", Modified})
				b.StopTimer()
				requireNoError(b, os.Remove(filepath.Join(p.dir, ".git", "index")))
				runGit(b, p.dir, "", "read-tree", "HEAD")
				start := time.Now()
				runGit(b, p.dir, "", "status", "--porcelain")
				gitTime += time.Since(start)
				b.StartTimer()
			}
			b.ReportMetric(float64(gitTime)/float64(b.N), "git-ns/op")
			b.ReportMetric(float64(b.Elapsed())/float64(gitTime), "x-git")
		})
	}
}

// BenchmarkMatchLines shows that the time per line does not grow with the file.
func BenchmarkMatchLines(b *testing.B) {
	for _, lineCount := range []int{100_000, 1_000_000} {
		for name, test := range generateLargeDiffs(lineCount) {
			b.Run(fmt.Sprintf("%s/%d", name, lineCount), func(b *testing.B) {
				for b.Loop() {
					matchLines(test.oldLines, test.newLines)
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*lineCount), "ns/line")
			})
		}
	}
}
