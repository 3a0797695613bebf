package helper

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"regexp"
	"strings"
	"sync"
)

//go:embed program/[a-z]*.py
var programFiles embed.FS

// ModulePrefix starts the name of the helper's Python module, and so occurs in each eval that uses it.
const ModulePrefix = "rfb_helper_"

// joinModules returns the modules as one, without the imports that this makes
// redundant, comment lines and docstrings. Each of those must be on lines of its own.
func joinModules(names ...string) string {
	var source strings.Builder
	for _, name := range names {
		text, err := programFiles.ReadFile("program/" + name + ".py")
		if err != nil {
			panic(err)
		}
		terminator := "" // of the statement that is being omitted
		for line := range strings.Lines(string(text)) {
			switch code := strings.TrimSpace(line); {
			case terminator != "":
				if strings.HasSuffix(code, terminator) {
					terminator = ""
				}
			case strings.HasPrefix(code, "from .") && strings.HasSuffix(code, "("):
				terminator = ")"
			case strings.Count(code, `"""`) == 1:
				terminator = `"""`
			case code != "" && !omittedLine.MatchString(code):
				source.WriteString(line)
			}
		}
	}
	return source.String()
}

var omittedLine = regexp.MustCompile(`^(#|"""|from \.|from __future__)`)

var (
	getSource = sync.OnceValue(func() string {
		return "from __future__ import annotations\n" +
			joinModules("channel", "workers", "processes", "command", "files", "listing", "ports", "session", "sockets", "transports")
	})
	getClientSource = sync.OnceValue(func() string { return joinModules("client") })

	// getModuleName depends on the source, so that versions coexist in one guest.
	getModuleName = sync.OnceValue(func() string {
		return fmt.Sprintf("%s%.8x", ModulePrefix, sha256.Sum256([]byte(getSource())))
	})
)
