package shell

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

func TestGetWorkdirResolvesConfiguredDirectory(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		for workdir, expected := range map[string]string{"": g.dir, ".": "/", g.getPath("a b"): g.getPath("a b")} {
			got, err := New(Config{Run: g.run, Workdir: workdir}).GetWorkdir(t.Context())
			if err != nil || got != expected {
				t.Errorf("%q: got %q, %v", workdir, got, err)
			}
		}
	})
}

func TestMissingUtilityIsUnsupported(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		requireNoError(t, g.Check(t.Context()))
		requireNoError(t, g.Check(t.Context()))
		g.assertMaxCalls("two checks", 1)
		if out, _ := g.run(t.Context(), []string{"sh", "-c", "PATH=/none; command -v base64"}, 0); strings.Contains(string(out.Stdout), "base64") {
			t.Skip("this sh has the programs built in")
		}
		for _, tool := range []string{"base64", "sh"} {
			requireNoError(t, os.Remove(filepath.Join(g.bin, tool)))
			s := g.newShell(g.run)
			_, execErr := s.Exec(t.Context(), driver.Command{Argv: []string{"touch", "ran"}})
			_, uploadErr := s.Upload(t.Context(), "f", strings.NewReader("x"), driver.WriteOptions{})
			_, lsErr := s.Ls(t.Context(), ".")
			for _, err := range []error{execErr, uploadErr, lsErr, s.Check(t.Context())} {
				assertError(t, tool, err, errors.ErrUnsupported, true)
				if errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), tool) {
					t.Errorf("without %s: %v", tool, err)
				}
			}
		}
		if _, err := os.Stat(g.dir); err == nil {
			t.Error("a rejected call had an effect")
		}
	})
}

// newScriptedShell returns a Shell whose guest returns outputs in order, repeating the last.
func newScriptedShell(outputs ...string) *Shell {
	next := make(chan string, len(outputs))
	for _, output := range outputs {
		next <- output
	}
	return New(Config{Run: func(context.Context, []string, time.Duration) (*driver.ExecResult, error) {
		select {
		case output := <-next:
			return &driver.ExecResult{Stdout: []byte(output)}, nil
		default:
			time.Sleep(time.Millisecond)
			return &driver.ExecResult{Stdout: []byte(outputs[len(outputs)-1])}, nil
		}
	}})
}

func buildFrame(body string) string { return beginMarker + "3\n" + body + endMarker + "0\n\n" }

func buildListingFrame(text string) string {
	return buildFrame(":data\n" + strings.Join(encodeArguments([]byte(text+completeMarker)), "") + "\n")
}

func TestCheckRejectsMinimalImages(t *testing.T) {
	for _, output := range []string{"", "sh: not found\n", beginMarker + "$#\n"} {
		s := newScriptedShell(output, buildFrame(""))
		for range 2 {
			assertError(t, output, s.Check(t.Context()), errors.ErrUnsupported, true)
		}
	}
	failure := driver.NewTransportError(io.ErrUnexpectedEOF)
	s := New(Config{Run: func(context.Context, []string, time.Duration) (*driver.ExecResult, error) {
		return &driver.ExecResult{Stdout: []byte(buildFrame(""))}, failure
	}})
	assertError(t, "a transport error", s.Check(t.Context()), io.ErrUnexpectedEOF, true)
	failure = nil
	requireNoError(t, s.Check(t.Context()))
}

func TestTruncatedReplyIsError(t *testing.T) {
	complete := buildFrame(":job 0\n:out 0 3 3\nYWJj\n:err 0 0 0\n")
	if got, err := newScriptedShell(complete).Exec(t.Context(), newShellCommand("")); err != nil || string(got.Stdout) != "abc" {
		t.Fatal(got, err)
	}
	replies := []string{
		strings.Replace(complete, "YWJj", "YWI=", 1),
		strings.Replace(complete, "job 0", "job 256", 1),
		buildFrame(":job 0\n:out 0 0 3\n:err 0 0 0\n"),
	}
	for length := range len(complete) - 1 {
		replies = append(replies, complete[:length])
	}
	for _, reply := range replies {
		synctest.Test(t, func(t *testing.T) {
			s := newScriptedShell(reply)
			defer s.config.Background.Close()
			_, err := s.Exec(t.Context(), newShellCommand(""))
			assertError(t, reply, err, nil, false)
		})
	}
}

func TestUnkillableCommandTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cmd := newShellCommand("")
		cmd.Timeout = time.Second
		_, err := newScriptedShell(buildFrame(":job running\n:out 0 0 0\n:err 0 0 0\n")).Exec(t.Context(), cmd)
		assertError(t, "Exec", err, context.DeadlineExceeded, false)
		time.Sleep(cleanupTimeout)
	})
}

func TestUnresponsiveGuestTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		_, err := New(Config{Run: func(ctx context.Context, _ []string, _ time.Duration) (*driver.ExecResult, error) {
			<-ctx.Done()
			return nil, driver.NewTransportError(ctx.Err())
		}}).Stream(ctx, newShellCommand(""))
		assertError(t, "Stream", err, context.DeadlineExceeded, false)
		if took := time.Since(began); took > time.Second+cleanupTimeout {
			t.Errorf("it took %v", took)
		}
		time.Sleep(cleanupTimeout) // a goroutine that is left after this fails the test
	})
}

func TestListingOutsideDirectoryIsRejected(t *testing.T) {
	const file = "81a4 0 0 ./"
	listTree := func(names ...string) ([]driver.FileInfo, error) {
		text := file + strings.Join(names, "//\n"+file) + "//\n"
		return newScriptedShell(buildListingFrame(text)).ListDir(t.Context(), ".", driver.ListOptions{Recursive: true})
	}
	for _, name := range []string{"../x", "..", "/x", "a/../../x", "."} {
		_, err := listTree(name)
		assertError(t, "ListDir of "+name, err, nil, false)
	}
	if files, err := listTree("x", "x", "x/below-a-file", "unlisted/x"); err != nil || len(files) != 1 {
		t.Errorf("got %v, %v; expected only x", files, err)
	}
	_, err := newScriptedShell(buildListingFrame(file+"../x//\n")).Ls(t.Context(), ".")
	assertError(t, "Ls", err, nil, false)
	_, err = newScriptedShell(buildListingFrame("./../x\x00")).Find(t.Context(), ".", "x")
	assertError(t, "Find", err, nil, false)
	_, err = newScriptedShell(buildListingFrame("./../x:1:x\n")).Grep(t.Context(), ".", "x")
	assertError(t, "Grep", err, nil, false)
}

func TestDownloadRejectsFileOverBufferLimit(t *testing.T) {
	buffer := &driver.FileBuffer{Limit: 1 << 30}
	_, err := newScriptedShell(buildFrame(":data 2000000000 8 1\n")).Download(t.Context(), "f", 0, buffer)
	assertError(t, "Download", err, driver.ErrTruncated, false)
}
