package driver

import (
	"cmp"
	"io/fs"
	"path"
	"regexp"
	"strings"
)

// EscapeGlob converts a Find pattern, whose only wildcard is '*', to a shell glob.
var EscapeGlob = strings.NewReplacer(`\`, `\\`, `?`, `\?`, `[`, `\[`).Replace

// JoinPath is path.Join, but prefixes "./" to a result that resembles a Windows path.
func JoinPath(dir, name string) string {
	joined := path.Join(dir, name)
	if !path.IsAbs(joined) && (len(joined) > 1 && joined[1] == ':' || strings.Contains(joined, `\`)) {
		return "./" + joined
	}
	return joined
}

// TrimWorkspace rewrites /workspace/x to x for a command, which starts there. The
// RFB guests map that prefix themselves, wherever their workspace really is.
func TrimWorkspace(name string) string {
	if rest, found := strings.CutPrefix(name, Workspace); found && (rest == "" || rest[0] == '/') {
		return cmp.Or(strings.TrimLeft(rest, "/"), ".")
	}
	return name
}

// IsLocalPath reports whether name is a clean relative path below a directory. It need not be UTF-8.
func IsLocalPath(name string) bool {
	return name != "." && fs.ValidPath(strings.ToValidUTF8(name, "?")) && !strings.Contains(name, "\x00")
}

var internalPath = regexp.MustCompile(`(^|/)(\.rfb-((job\d-)?[a-z2-7]{16}(-[a-z]+)?|[A-Z2-7]{26}|output-[^/]+|append-lock)|` +
	`\.sbx-[^/]+-env\.json|\.sbx-part-[a-z2-7]{12}\.\d+|\.codesandbox/sbx)(/|$)`)

// IsInternalPath reports whether name is, or lies within, a temporary or state file of this SDK.
func IsInternalPath(name string) bool {
	return (strings.Contains(name, ".rfb-") || strings.Contains(name, "sbx")) && internalPath.MatchString(name)
}
