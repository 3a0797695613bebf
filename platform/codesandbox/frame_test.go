package codesandbox

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/driver"
)

func TestFrameScriptWorksInEachShell(t *testing.T) {
	expected := strings.Repeat("\x00\xff\r\n", 100) + "err\n"
	command := buildFramedCommand(`i=0; while [ $((i += 1)) -le 100 ]; do printf '\0\377\r\n'; done; echo err >&2; exit 137`)
	for _, name := range []string{"dash", "bash", "busybox"} {
		t.Run(name, func(t *testing.T) {
			program, err := exec.LookPath(name)
			if err != nil {
				t.Skip(err)
			}
			bin := t.TempDir()
			assertNoError(t, os.Symlink(program, filepath.Join(bin, "sh")))
			frame := func(path string) (*driver.ExecResult, error) {
				cmd := exec.Command(filepath.Join(bin, "sh"), "-c", command)
				cmd.Env = []string{"PATH=" + path}
				out, _ := cmd.CombinedOutput()
				var reader frameReader
				reader.add([]byte(command)) // as a terminal may echo it
				reader.add(out)
				return reader.decodeResult()
			}
			if got, err := frame(bin + ":" + os.Getenv("PATH")); err != nil || string(got.Stdout) != expected || got.ExitCode != 137 {
				t.Errorf("got %+v, %v", got, err)
			}
			if name != "busybox" { // which may have base64 built in
				_, err = frame(bin)
				assertError(t, err, "lacks a working base64")
			}
		})
	}
}

// FuzzFrame checks that any text is safe to read, and that as output it survives any chunking but no gap.
func FuzzFrame(f *testing.F) {
	f.Add([]byte("{sbx:ICAw:4:sbx}"), uint8(3), uint8(0))
	f.Add([]byte(":sbx}{sbx:"), uint8(0), uint8(200))
	f.Fuzz(func(t *testing.T, data []byte, width, code uint8) {
		var raw, complete, withGap frameReader
		raw.add(data)
		raw.decodeResult()
		encoded := base64.StdEncoding.EncodeToString(fmt.Appendf(bytes.Clone(data), "%3d", code))
		tail := fmt.Sprintf("\r\n:%d%s", len(encoded), frameEnd)
		ended := false
		for chunk := range slices.Chunk([]byte(frameBegin+"\r\n"+encoded+tail), int(width)+1) {
			if ended {
				t.Fatal("the frame ended early")
			}
			ended = complete.add(chunk)
		}
		if got, err := complete.decodeResult(); !ended || err != nil || !bytes.Equal(got.Stdout, data) || got.ExitCode != int(code) {
			t.Fatalf("got %+v, %v", got, err)
		}
		withGap.add([]byte(frameBegin + encoded[4:] + tail))
		if _, err := withGap.decodeResult(); err == nil {
			t.Fatal("a frame with a gap was accepted")
		}
	})
}
