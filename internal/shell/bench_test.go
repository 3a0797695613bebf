package shell

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/driver"
)

// BenchmarkCalls times each kind of call on local processes, and counts its round trips.
func BenchmarkCalls(b *testing.B) {
	g, ctx := newGuest(b, flavors[0]), b.Context()
	large := generateBytes(16 << 20)
	tree := generateSmallFiles(5000)
	g.uploadString("large", string(large), driver.WriteOptions{})
	requireNoError(b, uploadTree(b, g.Shell, "tree", tree, driver.TreeOptions{}))
	short := driver.Command{Argv: []string{"echo", "hi"}}
	for _, c := range []struct {
		name string
		call func() (any, error)
	}{
		{"Baseline", func() (any, error) { return g.run(ctx, short.Argv, 0) }},
		{"Exec", func() (any, error) { return g.Exec(ctx, short) }},
		{"Exec16MiB", func() (any, error) { return g.Exec(ctx, driver.Command{Argv: []string{"cat", "large"}}) }},
		{"Stream", func() (any, error) {
			stream, err := g.Stream(ctx, short)
			if err != nil {
				return nil, err
			}
			return collectStream(stream)
		}},
		{"Read", func() (any, error) { return g.Read(ctx, "large", 0, 0) }},
		{"Write", func() (any, error) { return g.Upload(ctx, "small", strings.NewReader("x"), driver.WriteOptions{}) }},
		{"Stat", func() (any, error) { return g.Stat(ctx, "large", true) }},
		{"Ls500", func() (any, error) { return g.Ls(ctx, "tree/d0") }},
		{"Upload16MiB", func() (any, error) { return g.Upload(ctx, "large", bytes.NewReader(large), driver.WriteOptions{}) }},
		{"Download16MiB", func() (any, error) { return g.Download(ctx, "large", 0, io.Discard) }},
		{"UploadTree5000", func() (any, error) { return nil, uploadTree(b, g.Shell, "tree", tree, driver.TreeOptions{}) }},
		{"DownloadTree5000", func() (any, error) { return downloadTree(b, g.Shell, "tree") }},
	} {
		b.Run(c.name, func(b *testing.B) {
			g.calls.Store(0)
			for b.Loop() {
				_, err := c.call()
				requireNoError(b, err)
			}
			b.ReportMetric(float64(g.calls.Load())/float64(b.N), "calls/op")
		})
	}
}
