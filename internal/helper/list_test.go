//go:build linux

package helper

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/driver"
)

func formatListing(files []driver.FileInfo) (lines []string) {
	for _, file := range files {
		lines = append(lines, fmt.Sprintf("%q %v %d %d %q", file.Name, file.Mode, file.Size, file.ModTime.UnixNano(), file.Link))
	}
	return lines
}

func TestListDirEqualsShellEmulation(t *testing.T) {
	runOnTransports(t, func(t *testing.T, g *Guest) {
		const script = `mkdir -p t/a/skip t/empty && cd t && echo NEEDLE >a/upper && echo needle >a/skip/f && echo needle >"$(printf 'x\377 ./y' | tr / _)" &&
			ln -s a link && ln -s missing dangling && mkfifo pipe && touch -d @-1.25 old && seq 3000 | sed s/^/many-/ | xargs touch`
		assertEqual(t, "exit code", must(g.Exec(t.Context(), newScript(script)))(t).ExitCode, 0)
		must(g.Upload(t.Context(), "t/split", strings.NewReader(strings.Repeat(".", chunkSize-3)+"needle"), driver.WriteOptions{}))(t)
		for _, c := range []struct {
			opts          driver.ListOptions
			expectedCount int
		}{
			{driver.ListOptions{}, 3008},
			{driver.ListOptions{Recursive: true}, 3011},
			{driver.ListOptions{Recursive: true, PruneNames: []string{"skip"}}, 3010},
			{driver.ListOptions{Recursive: true, ContainsAny: []string{"absent", "needle"}}, 3},
			{driver.ListOptions{Recursive: true, ContainsAny: []string{"Needle"}, IgnoreCase: true}, 4},
		} {
			got := must(g.ListDir(t.Context(), "t", c.opts))(t)
			assertEqual(t, fmt.Sprintf("count with %+v", c.opts), len(got), c.expectedCount)
			assertEqual(t, fmt.Sprintf("entries with %+v", c.opts), formatListing(got), formatListing(must(g.Shell.ListDir(t.Context(), "t", c.opts))(t)))
		}
		for name, expected := range map[string]error{"missing": fs.ErrNotExist, "t/old": driver.ErrNotDir, "t/pipe": driver.ErrNotDir} {
			_, err := g.ListDir(t.Context(), name, driver.ListOptions{})
			assertEqual(t, fmt.Sprintf("%s: %v matches %v", name, err, expected), errors.Is(err, expected), true)
		}
	})
}
