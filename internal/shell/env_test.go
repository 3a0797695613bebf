package shell

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

func TestEnvValuesStayOutOfArgumentLists(t *testing.T) {
	forEachGuest(t, func(t *testing.T, g *guest) {
		env := map[string]string{"TOKEN": "s3cret\xff\n", "PATH": g.bin + ":/s3cret", "UID": "s3cret", "OPTIND": "s3cret", "a.b": "s3cret 'x' ${y}"}
		env["LONG1"], env["LONG2"] = strings.Repeat("s3cret文", 14000), strings.Repeat("s3cret", 20000)
		log := filepath.Join(t.TempDir(), "arguments")
		if g.name != "busybox" { // whose env has no -S
			for _, name := range []string{"env", "setsid"} {
				g.writeFile("../bin/"+name, "#!/bin/sh\necho \"$@\" >>"+Quote(log)+"\nexec "+Quote(g.bin+"/"+name)+` "$@"`, 0o755)
			}
			delete(env, "OPTIND") // the wrappers are shells
			delete(env, "a.b")
			g.env[0] = "PATH=" + g.getPath("../bin") + ":" + g.bin
		}
		var isEnvSent bool
		s := New(Config{Run: g.run, MaxReply: g.maxReply, Background: &g.background, RunWithEnv: func(ctx context.Context, argv []string, env map[string]string, timeout time.Duration) (*driver.ExecResult, error) {
			if isEnvSent = true; strings.Contains(strings.Join(argv, ""), "s3cret") {
				t.Error("a value is in the call's arguments")
			}
			return g.runWithEnv(ctx, argv, env, timeout)
		}})
		got, err := s.Exec(t.Context(), driver.Command{Argv: []string{"cat", "/proc/self/environ"}, Env: env})
		requireNoError(t, err)
		if !isEnvSent || bytes.Contains(got.Stdout, []byte("_rfb")) {
			t.Errorf("RunWithEnv was used: %v; the environment is %.300q", isEnvSent, got.Stdout)
		}
		for name, value := range env {
			if !slices.Contains(strings.Split(string(got.Stdout), "\x00"), name+"="+value) {
				t.Errorf("%s is missing from %.300q", name, got.Stdout)
			}
		}
		if arguments, _ := os.ReadFile(log); bytes.Contains(arguments, []byte("s3cret")) {
			t.Errorf("a value is in the arguments %q", arguments)
		}
	})
}
