package shell

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A localService is a file service on this machine. Each download breaks after 1 MiB.
type localService struct{ putCount, getCount atomic.Int64 }

func (g *guest) addService() *localService {
	service := new(localService)
	g.config.PutFile = func(_ context.Context, path string, src io.Reader) error {
		service.putCount.Add(1)
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err == nil {
			defer file.Close()
			_, err = io.Copy(file, src)
		}
		return err
	}
	g.config.GetFile = func(_ context.Context, path string, offset, _ int64, dst io.Writer) error {
		service.getCount.Add(1)
		file, err := os.Open(path)
		if err != nil {
			return driver.NewRemoteError(err, "%v", err)
		}
		defer file.Close()
		if n, err := io.Copy(dst, io.NewSectionReader(file, offset, 1<<20)); err != nil || n < 1<<20 {
			return err
		}
		return driver.NewTransportError(io.ErrUnexpectedEOF)
	}
	return service
}

func TestServiceCarriesOnlyLargeFilesWithPortablePaths(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		service, large := g.addService(), string(generateBytes(3<<20))
		for _, c := range []struct {
			name, content      string
			putCount, getCount int64
		}{{"small", "x", 0, 0}, {"large", large, 1, 3}, {"\xff/space ", large, 0, 0}} {
			g.uploadString(c.name, c.content, driver.WriteOptions{})
			var got strings.Builder
			if _, err := g.Download(t.Context(), c.name, 0, &got); err != nil || got.String() != c.content {
				t.Errorf("%q: got %d bytes, %v", c.name, got.Len(), err)
			}
			if puts, gets := service.putCount.Swap(0), service.getCount.Swap(0); puts != c.putCount || gets != c.getCount {
				t.Errorf("%q: got %d puts and %d gets, expected %d and %d", c.name, puts, gets, c.putCount, c.getCount)
			}
		}
	})
}

func TestIncompletePutPreservesExistingFile(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.writeFile("f", "old", 0o644)
		g.config.PutFile = func(_ context.Context, path string, src io.Reader) error {
			data, err := io.ReadAll(src)
			return errors.Join(err, os.WriteFile(path, data[1:], 0))
		}
		_, err := g.Upload(t.Context(), "f", bytes.NewReader(generateBytes(1<<20)), driver.WriteOptions{})
		if assertError(t, "a put that lost a byte", err, nil, true); g.readFile("f") != "old" {
			t.Error("the file changed")
		}
	})
}

func TestDownloadTreeBatchesMediumFilesThroughService(t *testing.T) {
	t.Parallel()
	g := newGuest(t, flavors[2])
	g.addService()
	for _, name := range strings.Fields("a b c d e f g h") {
		g.writeFile(name, strings.Repeat(name, 200_000), 0o644)
	}
	downloaded, err := downloadTree(t, g.Shell, ".")
	requireNoError(t, err)
	g.assertMaxCalls("ListDir, Workdir and two listings of versions", 4)
	assertSameTree(t, downloaded, os.DirFS(g.dir))
}

func TestTransfersFallBackToRoot(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		if os.Getuid() != 0 {
			t.Skip("needs root")
		}
		requireNoError(t, errors.Join(os.Chmod(filepath.Dir(g.tmp), 0o755), os.Chmod(g.tmp, fs.ModeSticky|0o777)))
		g.writeFile("app/secret", "secret", 0o600)
		root := &guest{flavor: g.flavor, t: t, bin: g.bin, env: g.env}
		g.config.RunAsRoot = root.run
		g.setWrapper("setpriv", "--reuid=1234", "--regid=1234", "--clear-groups")
		g.addService()

		large := string(generateBytes(2 << 20))
		g.uploadString("app/new/large", large, driver.WriteOptions{})
		requireNoError(t, uploadTree(t, g.Shell, "app", fstest.MapFS{"f": {Mode: 0o644}, "d/f": {Mode: 0o644}}, driver.TreeOptions{}))
		var secret strings.Builder
		if _, err := g.Download(t.Context(), "app/secret", 0, &secret); err != nil || secret.String() != "secret" || g.readFile("app/new/large") != large {
			t.Errorf("got %q, %v", &secret, err)
		}
		owners, err := root.run(t.Context(), []string{"find", g.getPath("app"), "!", "-user", "1234"}, 0)
		if expected := g.getPath("app") + " " + g.getPath("app/secret"); err != nil || !strings.HasSuffix(strings.Join(strings.Fields(string(owners.Stdout)), " "), expected) {
			t.Errorf("root owns %q, expected %q", owners.Stdout, expected)
		}
	})
}

func TestFullDiskPreservesExistingFile(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		g.mountSmallTmp()
		g.uploadString("f", "old", driver.WriteOptions{})
		_, appendErr := g.Upload(t.Context(), "f", bytes.NewReader(make([]byte, 5<<20)), driver.WriteOptions{Append: true})
		_, uploadErr := g.Upload(t.Context(), "f", bytes.NewReader(make([]byte, 9<<20)), driver.WriteOptions{})
		treeErr := uploadTree(t, g.Shell, ".", fstest.MapFS{"f": {Data: make([]byte, 9<<20)}}, driver.TreeOptions{})
		for name, err := range map[string]error{"append": appendErr, "Upload": uploadErr, "UploadTree": treeErr} {
			assertError(t, name, err, nil, true)
		}
		if read, err := g.Read(t.Context(), "f", 0, 10); err != nil || string(read.Data) != "old" {
			t.Errorf("got %+v, %v", read, err)
		}
	})
}

func TestUploadSweepsAbandonedFiles(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		abandonedID, liveID := newID(), newID()
		for _, id := range []string{abandonedID, liveID} {
			_, err := g.call(t.Context(), createScript, callTimeout, "./deep/f", id, "", "")
			requireNoError(t, err)
		}
		hourAgo := "@" + formatInt(time.Now().Add(-time.Hour).Unix())
		_, err := g.run(t.Context(), []string{"touch", "-hd", hourAgo, filepath.Join(g.tmp, ".rfb-"+abandonedID+"-link")}, 0)
		requireNoError(t, errors.Join(err, os.Symlink("/proc/0", filepath.Join(g.tmp, ".rfb-append-lock"))))
		g.uploadString("other", "x", driver.WriteOptions{Append: true})
		if names := g.listTempFiles(); len(names) != 2 || !strings.Contains(names[0], liveID) || !strings.Contains(names[1], liveID) {
			t.Errorf("got %q, expected only the live upload's file and link", names)
		}
		_, err = g.call(t.Context(), discardScript, callTimeout, "./deep/f", liveID)
		requireNoError(t, err)
	})
}
