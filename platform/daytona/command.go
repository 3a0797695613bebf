package daytona

import (
	"fmt"
	"maps"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/shell"
)

const (
	maxInlineBytes   = 16 << 10
	maxVariableBytes = 64 << 10 // well within Linux's limit for one string
)

type executeRequest struct {
	Command string            `json:"command"`
	Envs    map[string]string `json:"envs,omitempty"`
	Timeout int64             `json:"timeout"` // seconds
}

// newExecuteRequest encodes argv for a daemon that writes the command to a
// shell's stdin. The program must not inherit that stdin. Since the shell
// reads it one byte per system call, long arguments are passed in variables.
func newExecuteRequest(argv []string, env map[string]string, timeout time.Duration) executeRequest {
	req := executeRequest{Envs: map[string]string{}, Timeout: driver.CeilSeconds(timeout)}
	maps.Copy(req.Envs, env)
	var words, unset strings.Builder
	for _, arg := range argv {
		words.WriteString(" ")
		if len(arg) <= maxInlineBytes {
			words.WriteString(shell.Quote(arg))
			continue
		}
		for arg != "" {
			name, end := fmt.Sprint("SBX_CHUNK_", len(req.Envs)), findChunkEnd(arg)
			req.Envs[name], arg = arg[:end], arg[end:]
			words.WriteString(`"${` + name + `?}"`)
			unset.WriteString("unset " + name + "; ")
		}
	}
	req.Command = "set --" + words.String() + "; " + unset.String() + `exec "$@" </dev/null`
	return req
}

// findChunkEnd returns a rune boundary, because JSON cannot encode a partial rune.
func findChunkEnd(text string) int {
	end := min(len(text), maxVariableBytes)
	for end < len(text) && end > maxVariableBytes-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return end
}
