package daytona

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

// FuzzExecuteRequest has each shell that the daemon may choose read the request, as the daemon would.
func FuzzExecuteRequest(f *testing.F) {
	f.Add("", uint16(0))
	f.Add("-n '\"$(echo no)\n# \\ !* =ls ~", uint16(1))
	f.Add("你'\n$x😀", uint16(11000))
	f.Fuzz(func(t *testing.T, text string, repeatCount uint16) {
		if !utf8.ValidString(text) || strings.Contains(text, "\x00") || len(text)*int(repeatCount) >= 128<<10 {
			t.Skip("not an argument that package shell passes")
		}
		arg := strings.Repeat(text, int(repeatCount))
		encoded, err := json.Marshal(newExecuteRequest([]string{"sh", "-c", `cat; printf %s "$#$SBX_CHUNK_0$1$2"`, "sh", arg, arg}, nil, time.Second))
		requireNoError(t, err)
		var req executeRequest
		requireNoError(t, json.Unmarshal(encoded, &req))
		for _, name := range []string{"sh", "bash", "zsh"} {
			cmd := exec.Command(name)
			if cmd.Err != nil {
				continue
			}
			cmd.Dir, cmd.Stdin = t.TempDir(), strings.NewReader(req.Command)
			cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir}
			for name, value := range req.Envs {
				cmd.Env = append(cmd.Env, name+"="+value)
			}
			if got, err := cmd.CombinedOutput(); err != nil || string(got) != "2"+arg+arg {
				t.Errorf("%s: got %.200q, %v; expected %.200q twice", name, got, err, arg)
			}
		}
	})
}
