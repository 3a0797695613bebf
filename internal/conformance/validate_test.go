package conformance

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

func TestInvalidInputSendsNoRequest(t *testing.T) {
	runOnConfigs(t, mainConfigs, nil, func(t *testing.T, server *rfbtest.Server) {
		ctx, client := t.Context(), server.Client()
		sb := newSandbox(t, client)
		sent := len(server.Requests())
		assertRejected := func(cause string, err error) {
			t.Helper()
			if invalid := requireErrorAs[*rfb.ValidationError](t, err); !strings.Contains(invalid.Message, cause) || !rfb.SafeToRetry(err) {
				t.Errorf("got %q, expected an error that is safe to retry and contains %q", err, cause)
			}
		}
		for path, cause := range map[string]string{
			"": "1 to 4096", strings.Repeat("x", 4097): "1 to 4096", "a\x00b": "NUL", "a/../b": "'..'", "..": "'..'", `a\b`: "backslash", "\xff": "UTF-8",
		} {
			assertRejected(cause, getError(sb.Ls(ctx, path)))
			assertRejected(cause, getError(sb.Find(ctx, path, "*")))
			assertRejected(cause, getError(sb.Grep(ctx, path, "x")))
			assertRejected(cause, getError(sb.Read(ctx, path, nil)))
			assertRejected(cause, getError(sb.Write(ctx, path, nil, nil)))
			if utf8.ValidString(path) { // only the Python-parity calls require UTF-8
				assertRejected(cause, getError(sb.ReadFile(ctx, path)))
				assertRejected(cause, getError(sb.Download(ctx, path, io.Discard)))
				assertRejected(cause, sb.WriteFile(ctx, path, nil, nil))
				assertRejected(cause, sb.CopyFS(ctx, path, fstest.MapFS{}))
				assertRejected(cause, getError(sb.FS(ctx, path).Open("f")))
			}
			if path != "" {
				assertRejected(cause, getError(sb.Exec(ctx, []string{"true"}, &rfb.ExecOptions{Dir: path})))
				assertRejected(cause, getError(sb.Eval(ctx, "1", &rfb.EvalOptions{Dir: path})))
				assertRejected(cause, getError(sb.Stream(ctx, []string{"true"}, &rfb.StreamOptions{Dir: path})))
			}
		}
		for pattern, cause := range map[string]string{"": "1 to 1024", strings.Repeat("x", 1025): "1 to 1024", "\x00": "NUL"} {
			assertRejected(cause, getError(sb.Find(ctx, ".", pattern)))
			assertRejected(cause, getError(sb.Grep(ctx, ".", pattern)))
		}
		assertRejected("outside the workspace", getError(sb.Ls(ctx, "/etc")))
		assertRejected("outside the workspace", getError(sb.Ls(ctx, "/workspacefoo")))
		assertRejected("Windows drive", getError(sb.Read(ctx, "C:/x", nil)))
		assertRejected("Offset", getError(sb.Read(ctx, "f", &rfb.ReadOptions{Offset: -1})))
		assertRejected("MaxBytes", getError(sb.Read(ctx, "f", &rfb.ReadOptions{MaxBytes: 51201})))
		assertRejected("51200", getError(sb.Write(ctx, "f", make([]byte, 51201), nil)))
		assertRejected("permission bits", getError(sb.Write(ctx, "f", nil, &rfb.WriteOptions{Mode: fs.ModeDir})))
		assertRejected("names a directory", sb.WriteFile(ctx, "dir/", nil, nil))
		assertRejected("nil", getError(sb.Upload(ctx, "f", nil, nil)))
		assertRejected("nil", getError(sb.Download(ctx, "f", nil)))
		assertRejected("nil", sb.CopyFS(ctx, ".", nil))
		assertRejected("io/fs path", getError(sb.FS(ctx, ".").Open("../f")))

		assertRejected("program", getError(sb.Exec(ctx, nil, nil)))
		assertRejected("program", getError(sb.Stream(ctx, []string{""}, nil)))
		assertRejected("NUL", getError(sb.Exec(ctx, []string{"echo", "\x00"}, nil)))
		assertRejected("UTF-8", getError(sb.Exec(ctx, []string{"echo", "\xff"}, nil)))
		assertRejected("'='", getError(sb.Exec(ctx, []string{"true"}, &rfb.ExecOptions{Env: map[string]string{"A=B": ""}})))
		assertRejected("NUL", getError(sb.Exec(ctx, []string{"true"}, &rfb.ExecOptions{Env: map[string]string{"A": "\x00"}})))
		assertRejected("Timeout", getError(sb.Exec(ctx, []string{"true"}, &rfb.ExecOptions{Timeout: -time.Second})))
		assertRejected("MaxOutput", getError(sb.Exec(ctx, []string{"true"}, &rfb.ExecOptions{MaxOutput: -1})))
		assertRejected("blank", getError(sb.Eval(ctx, " \n", nil)))
		assertRejected("1048576", getError(sb.Eval(ctx, strings.Repeat("1", 1<<20+1), nil)))
		cmd := sb.Command(ctx, "true")
		cmd.Env = []string{"NO_VALUE"}
		assertRejected("KEY=value", cmd.Run())
		assertRejected("follow Start", cmd.Wait())

		assertRejected("transport", getError(client.Connect(ctx, sb.ID(), "grpc")))
		assertRejected("1 to 1000", getError(client.CreateSandboxes(ctx, "base", 0, nil)))
		assertRejected("1 to 1000", getError(sb.Fork(ctx, 1001, nil)))
		assertRejected("tag", getError(client.CreateSandbox(ctx, "", nil)))
		for _, addr := range []string{"", "host", "host:0", "host:70000", "uds:", "uds:/s@x"} {
			assertRejected("address", getError(newClient(t, nil).Attach(addr, rfb.TransportAuto)))
		}
		assertEqual(t, "requests", len(server.Requests()), sent)
	})
}

func TestZBRTRejectsUnsupportedRequests(t *testing.T) {
	server := rfbtest.NewServer(t, &rfbtest.Options{Guest: rfbtest.ZBRTGuest})
	ctx, sb := t.Context(), newSandbox(t, server.Client())
	sent := len(server.Requests())
	requireErrorAs[*rfb.ValidationError](t, getError(sb.Exec(ctx, strings.Fields(strings.Repeat("x ", 256)), nil)))
	requireErrorAs[*rfb.ValidationError](t, getError(sb.Exec(ctx, []string{"cat"}, &rfb.ExecOptions{Stdin: make([]byte, 16<<20)})))
	err := getError(sb.Stream(ctx, []string{"cat"}, &rfb.StreamOptions{PTY: true}))
	requireErrorAs[*rfb.ValidationError](t, err)
	assertErrorIs(t, err, errors.ErrUnsupported)
	assertEqual(t, "requests", len(server.Requests()), sent)
}
