package conformance

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

var _ = registerBehaviors([]behavior{
	{"a named pipe is an error or is skipped", []string{"Files", "utilities"}, func(t *testing.T, s *testSandbox) {
		s.writeText(t, "f", "needle")
		s.mustRunScript(t, "mkfifo pipe && ln -s pipe link")
		ctx, names := t.Context(), []string{"pipe"}
		if !s.isDirectAgent(rfb.AgentZeroBoot) {
			names = append(names, "link")
		}
		for _, name := range names {
			name = s.joinPath(name)
			for _, err := range []error{
				getError(s.ReadFile(ctx, name)), getError(s.Read(ctx, name, nil)), s.WriteFile(ctx, name, []byte("x"), nil),
				getError(s.Write(ctx, name, []byte("x"), &rfb.WriteOptions{Append: true})),
			} {
				assertErrorContains(t, requireErrorAs[*rfb.RemoteError](t, err), "not a regular file")
			}
		}
		assertEqual(t, "matches", must(s.Grep(ctx, s.dir, "needle"))(t), []rfb.GrepMatch{{Path: "f", Line: 1, Text: "needle"}})
	}},
	{"Grep returns every match within its limit", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		requireNoError(t, s.CopyFS(t.Context(), s.dir, fstest.MapFS{"many/f": {Data: []byte(strings.Repeat("needle"+strings.Repeat(".", 54)+"\n", 900))}}))
		assertEqual(t, "of 900 short lines", len(must(s.Grep(t.Context(), s.joinPath("many"), "needle"))(t)), 900)
		tree := fstest.MapFS{}
		for i := range 30 {
			tree[fmt.Sprint(i)] = &fstest.MapFile{Data: []byte(strings.Repeat("needle"+strings.Repeat(".", 2000)+"\n", 20))}
		}
		requireNoError(t, s.CopyFS(t.Context(), s.joinPath("wide"), tree))
		assertEqual(t, "of 600 long lines", len(must(s.Grep(t.Context(), s.joinPath("wide"), "needle"))(t)), 600)
	}},
	{"Grep searches a large file and truncates large matches", []string{"Files", "current"}, func(t *testing.T, s *testSandbox) {
		line := "needle" + strings.Repeat(".", 2<<20)
		if s.minimalImage {
			s.writeText(t, "big/f", strings.Repeat(line+"\n", 9)+"last\n")
		} else {
			s.writeText(t, "line", line+"\n")
			s.mustRunScript(t, "mkdir big && cat line line line line line line line line line >big/f && echo last >>big/f")
		}
		assertEqual(t, "in the file", len(must(s.Grep(t.Context(), s.joinPath("big/f"), "last"))(t)), 1)
		matches, err := s.Grep(t.Context(), s.joinPath("big"), "needle")
		assertErrorIs(t, err, rfb.ErrTruncated)
		assertEqual(t, "the first match is complete", len(matches) > 0 && matches[0].Text == line, true)
	}},
	{"Find rejects a pattern with a slash", nil, func(t *testing.T, s *testSandbox) {
		assertErrorContains(t, requireErrorAs[*rfb.ValidationError](t, getError(s.Find(t.Context(), ".", "tests/*.py"))), "fs.Glob")
	}},
	{"listings skip entries that vanish", []string{"Files", "utilities"}, func(t *testing.T, s *testSandbox) {
		s.writeText(t, "d/stable", "needle")
		job := must(s.StartJob(t.Context(), []string{"sh", "-c", "while mkdir t && touch t/1 t/2 1 2 3 4 5; do rm -r t 1 2 3 4 5; done"}, &rfb.JobOptions{Dir: s.joinPath("d")}))(t)
		defer job.Kill(context.WithoutCancel(t.Context()))
		ctx, dir := t.Context(), s.joinPath("d")
		for range selectScale(5, 150) {
			assertEqual(t, "Ls", slices.Contains(must(s.Ls(ctx, dir))(t), rfb.DirEntry{Name: "stable", Size: 6}), true)
			assertEqual(t, "Find", must(s.Find(ctx, dir, "s*"))(t), []string{"stable"})
			assertEqual(t, "Grep", len(must(s.Grep(ctx, dir, "needle"))(t)), 1)
			assertEqual(t, "DownloadDir", must(s.DownloadDir(ctx, dir, t.TempDir(), nil))(t).FileCount > 0, true)
		}
	}},
	{"names round-trip as bytes", []string{"Files", "utilities"}, func(t *testing.T, s *testSandbox) {
		for i, name := range []string{"caf\xe9", `a\b`, strings.Repeat("n", 255), "space "} {
			dir := s.joinPath(fmt.Sprint(i))
			for _, text := range []string{strings.Repeat("x", 600_000), "needle"} {
				requireNoError(t, s.WriteFile(t.Context(), "./"+dir+"/"+name, []byte(text), nil))
				assertEqual(t, "content", string(must(fs.ReadFile(s.FS(t.Context(), dir), name))(t)) == text, true)
			}
			assertEqual(t, "Ls", must(s.Ls(t.Context(), dir))(t), []rfb.DirEntry{{Name: name, Size: 6}})
			assertEqual(t, "Find", must(s.Find(t.Context(), dir, "*"))(t), []string{name})
			assertEqual(t, "Grep", must(s.Grep(t.Context(), dir, "needle"))(t), []rfb.GrepMatch{{Path: name, Line: 1, Text: "needle"}})
		}
	}},
	{"WriteFile accepts a name of 255 bytes", []string{"Files", "current"}, func(t *testing.T, s *testSandbox) {
		name := strings.Repeat("n", 255)
		for _, text := range []string{"old and longer", "new"} {
			s.writeText(t, name, text)
			assertEqual(t, "content", s.readText(t, name), text)
		}
	}},
	{"file calls reach outside the workspace", []string{"Files"}, func(t *testing.T, s *testSandbox) {
		content, err := s.ReadFile(t.Context(), "/proc/version")
		if s.minimalImage {
			assertErrorIs(t, err, errors.ErrUnsupported)
			return
		}
		assertEqual(t, "a file whose size is zero", string(must(content, err)(t)), s.mustRunScript(t, "cat /proc/version"))
		outside := strings.TrimSpace(s.mustRunScript(t, `dir=$(mktemp -d) && ln -s "$dir" link && echo "$dir"`))
		defer s.RemoveAll(t.Context(), outside)
		requireNoError(t, s.WriteFile(t.Context(), outside+"/f", []byte(twoChunkText), nil))
		assertEqual(t, "through a symlink", s.readText(t, "link/f") == twoChunkText, true)
		s.writeText(t, "link/new", "x")
		assertEqual(t, "size", must(s.Stat(t.Context(), outside+"/new"))(t).Size(), 1)
	}},
}...)

func TestWorkspacePrefixResolvesOnEveryRFBGuest(t *testing.T) {
	runOnConfigs(t, []guestConfig{mainConfigs[0], mainConfigs[1], mainConfigs[4]}, nil, func(t *testing.T, server *rfbtest.Server) {
		sb := newSandbox(t, server.Client())
		requireNoError(t, sb.WriteFile(t.Context(), "f", []byte(twoChunkText), nil))
		assertEqual(t, "content", string(must(sb.ReadFile(t.Context(), "/workspace/f"))(t)) == twoChunkText, true)
		assertEqual(t, "entries", len(must(fs.ReadDir(sb.FS(t.Context(), "/workspace"), "."))(t)), 1)
	})
}
