//go:build unix && interop

package blackbox

import (
	"os"
	"os/exec"
	"testing"

	"github.com/rfb/rfb/internal/fake/cloud"
)

func TestOfficialMCPClients(t *testing.T) {
	clients := map[string]func(s *session, args []string) string{
		"typescript": func(s *session, args []string) string {
			return cloud.RunNode(s, "mcp", "client.mjs", s.fake.GetEnv(), args...)
		},
		"python": func(s *session, args []string) string {
			python := os.Getenv("RFB_TEST_PYTHON")
			if python == "" {
				s.Fatal("RFB_TEST_PYTHON is not set: run testdata/interop/mcp/run")
			}
			cmd := exec.CommandContext(s.Context(), python, append([]string{"../../../testdata/interop/mcp/client.py"}, args...)...)
			cmd.Env = s.env
			output, err := cmd.CombinedOutput()
			if err != nil {
				s.Fatalf("%v\n%s", err, output)
			}
			return string(output)
		},
	}
	for name, runClient := range clients {
		for mode, expected := range map[string]string{"legacy": "2025-11-25\n", "auto": "2026-07-28\n"} {
			t.Run(name+"-"+mode, func(t *testing.T) {
				s := newTrySession(t)
				s.writeFile("a.txt", "one\n")
				if got := runClient(s, []string{mode, binary, "mcp", "--dir", s.dir, "--allow-apply", "--no-toolchains"}); got != expected {
					t.Errorf("got the output %q, expected the protocol version %q", got, expected)
				}
				s.assertFileContent(s.getLocalPath("a.txt"), "two\n")
			})
		}
	}
}
