package conformance

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/rfb/rfb"
)

// supportProbes maps each row of the support table to a minimal call that uses it.
var supportProbes = map[string]func(*testing.T, *testSandbox) error{
	"Exec": func(t *testing.T, s *testSandbox) error { return execTrue(t, s, nil) },
	"Dir":  func(t *testing.T, s *testSandbox) error { return execTrue(t, s, &rfb.ExecOptions{Dir: "."}) },
	"Env": func(t *testing.T, s *testSandbox) error {
		return execTrue(t, s, &rfb.ExecOptions{Env: map[string]string{"K": "v"}})
	},
	"Stdin": func(t *testing.T, s *testSandbox) error { return execTrue(t, s, &rfb.ExecOptions{Stdin: []byte("x")}) },
	"Eval": func(t *testing.T, s *testSandbox) error {
		code := map[string]string{"shell": "echo 2", "expression": "1+1"}[must(loadSupportTable())(t)["Eval"][s.getTableColumn()]]
		result, err := s.Eval(t.Context(), code, nil)
		if s.guest.EvalLanguage == "python" {
			requirePython(t)
			result.Stdout = append(result.Stdout, '\n')
		}
		assertEqual(t, "result", result, &rfb.ExecResult{Stdout: []byte("2\n")})
		return err
	},
	"Stream": func(t *testing.T, s *testSandbox) error {
		stream, err := s.Stream(t.Context(), []string{"sleep", "0"}, nil)
		if err != nil {
			return err
		}
		return getError(drainStream(stream))
	},
	"SendInput": func(t *testing.T, s *testSandbox) error {
		stream, err := s.Stream(t.Context(), []string{"sleep", "60"}, nil)
		if err != nil {
			return err
		}
		defer stream.Close()
		return stream.SendInput("x")
	},
	"PTY": func(t *testing.T, s *testSandbox) error {
		stream, err := s.Stream(t.Context(), []string{"sleep", "0"}, &rfb.StreamOptions{PTY: true})
		if err != nil {
			return err
		}
		defer stream.Close()
		return getError(stream.Next())
	},
	"Files": func(t *testing.T, s *testSandbox) error {
		return s.WriteFile(t.Context(), s.joinPath("f"), []byte("x"), nil)
	},
	"Mode": func(t *testing.T, s *testSandbox) error {
		return s.WriteFile(t.Context(), s.joinPath("f"), []byte("x"), &rfb.WriteOptions{Mode: 0o700})
	},
	"LiveStdin": func(t *testing.T, s *testSandbox) error {
		cmd := s.Command(t.Context(), "sleep", "0")
		if _, err := cmd.StdinPipe(); err != nil {
			return err
		}
		return cmd.Run()
	},
	"DialPort": func(t *testing.T, s *testSandbox) error {
		if _, err := s.DialPort(t.Context(), reserveClosedPort(t)); !errors.Is(err, syscall.ECONNREFUSED) {
			return cmp.Or(err, errors.New("a closed port accepted a connection"))
		}
		return nil
	},
	"Jobs": func(t *testing.T, s *testSandbox) error {
		return getError(s.StartJob(t.Context(), []string{"sleep", "0"}, nil))
	},
	"Empty directories, symlinks": func(t *testing.T, s *testSandbox) error {
		return s.CopyFS(t.Context(), s.dir, fstest.MapFS{"f": {}, "empty": {Mode: fs.ModeDir | 0o755}})
	},
}

func execTrue(t *testing.T, s *testSandbox, opts *rfb.ExecOptions) error {
	result, err := s.Exec(t.Context(), []string{"sleep", "0"}, opts)
	if err == nil {
		assertEqual(t, "exit code", result.ExitCode, 0)
	}
	return err
}

func listSupportBehaviors() (list []behavior) {
	for row, probe := range supportProbes {
		list = append(list, behavior{name: "table row " + row, run: func(t *testing.T, s *testSandbox) {
			err := probe(t, s)
			if s.hasFeature(t, row) {
				requireNoError(t, err)
				return
			}
			assertErrorIs(t, err, errors.ErrUnsupported)
			assertEqual(t, "SafeToRetry", rfb.SafeToRetry(err), true)
			if s.hasFeature(t, "Files") {
				assertErrorIs(t, getError(s.ReadFile(t.Context(), s.joinPath("f"))), fs.ErrNotExist)
			}
		}})
	}
	return list
}

// getCapabilityRows returns the table rows that GetCapabilities reports.
func getCapabilityRows(c rfb.Capabilities) map[string]bool {
	return map[string]bool{
		"Files": c.Files, "Jobs": c.Jobs, "PTY": c.Terminal, "LiveStdin": c.LiveStdin, "DialPort": c.DialPort, "Fork": c.Fork, "Labels": c.Labels,
		"TTL": c.TTL, "Network": c.Network, "Suspend": c.Suspend, "Build": c.Build,
	}
}

var _ = registerBehaviors(behavior{name: "capabilities match the table", run: func(t *testing.T, s *testSandbox) {
	for row, supported := range getCapabilityRows(must(s.GetCapabilities(t.Context()))(t)) {
		_, isGuestFeature := supportProbes[row]
		isAttached := s.ID() == ""
		assertEqual(t, row, supported, s.hasFeature(t, row) && (isGuestFeature || !isAttached))
	}
}})

func TestSupportTableHasCheckForEveryRow(t *testing.T) {
	checked := getCapabilityRows(rfb.Capabilities{})
	for row := range supportProbes {
		checked[row] = true
	}
	assertEqual(t, "rows", slices.Sorted(maps.Keys(must(loadSupportTable())(t))), slices.Sorted(maps.Keys(checked)))
}

var _ = registerBehaviors(listSupportBehaviors()...)
