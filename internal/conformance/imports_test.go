package conformance

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const modulePath = "github.com/rfb/rfb"

// layers lists the packages from the top down. One may import only its own
// layer's subpackages and the layers below. A name includes its subdirectories.
var layers = [][]string{
	{"cmd", "examples", "internal/bench"},
	{"internal/sbx"},
	{"internal/mcp"},
	{"agenttools"},
	{"changeset"},
	{"internal/conformance"},
	{"rfbtest"},
	{"internal/fake"},
	{"platform/local", "platform/e2b", "platform/daytona", "platform/codesandbox"},
	{"."},
	{"internal/forkd"},
	{"internal/helper"},
	{"internal/native"},
	{"internal/shell"},
	{"internal/dockerfile", "internal/filetree", "internal/guest", "internal/zbrt", "internal/websocket"},
	{"internal/ignore", "internal/rest", "internal/msgpack", "internal/sigv4"},
	{"internal/wire"},
	{"internal/driver"},
}

// publicOnly maps the packages that reach a sandbox only through the public API
// to the internal packages that they may import.
var publicOnly = map[string][]string{
	"examples":     nil,
	"internal/sbx": {"internal/mcp"},
	"internal/mcp": nil,
	"agenttools":   {"internal/ignore"},
	"changeset":    {"internal/ignore", "internal/filetree"},
}

func findLayer(t *testing.T, importPath string) (index int, group string) {
	dir := strings.TrimPrefix(strings.Replace(importPath, modulePath, ".", 1), "./")
	for index, groups := range layers {
		for _, group := range groups {
			if dir == group || strings.HasPrefix(dir, group+"/") {
				return index, group
			}
		}
	}
	t.Fatalf("package %s is in no layer", dir)
	return 0, ""
}

func TestImportsPointDownTheLayers(t *testing.T) {
	listing := must(exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, modulePath+"/...").Output())(t)
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		layer, group := findLayer(t, paths[0])
		allowed, isPublicOnly := publicOnly[group]
		for _, imported := range paths[1:] {
			if !strings.HasPrefix(imported, modulePath) {
				continue
			}
			switch importedLayer, importedGroup := findLayer(t, imported); {
			case importedGroup == group:
			case importedLayer <= layer:
				t.Errorf("%s imports %s, which is not below it", paths[0], imported)
			case isPublicOnly && strings.HasPrefix(importedGroup, "internal/") && !slices.Contains(allowed, importedGroup):
				t.Errorf("%s imports %s, which is not public", paths[0], imported)
			}
		}
	}
}
