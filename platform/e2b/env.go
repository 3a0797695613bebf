package e2b

import (
	"maps"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/dockerfile"
	"github.com/rfb/rfb/internal/shell"
)

// exportsVar names the sandbox variable that contains an export command, which
// loginScript runs after the profile.
const exportsVar = "SBX_EXPORTS"

// variables maps names to the values that a Dockerfile assigns.
type variables map[string]dockerfile.Word

// needsShell reports whether a variable must be set with export: only a
// shell in the image can expand an inherited value, and Debian's profile resets PATH.
func needsShell(name string, value dockerfile.Word) bool {
	return value.Inherits || name == "PATH"
}

// formatExport returns one command that sets all the variables, so that no value expands another.
func (vars variables) formatExport() string {
	if len(vars) == 0 {
		return ""
	}
	words := []string{"export"}
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		if value := vars[name]; value.Inherits {
			words = append(words, name+`="`+value.Shell+`"`)
		} else {
			words = append(words, name+"="+shell.Quote(value.Text))
		}
	}
	return strings.Join(words, " ")
}

// buildSandboxEnv returns the envVars of a new sandbox. A template's ENV is not applied to
// its sandboxes, so it is sent again; overrides take precedence.
func buildSandboxEnv(template variables, overrides map[string]string) map[string]string {
	all := variables{}
	maps.Copy(all, template)
	for name, text := range overrides {
		all[name] = dockerfile.Word{Text: text}
	}
	env, exported := map[string]string{}, variables{}
	for name, value := range all {
		if !value.Inherits {
			env[name] = value.Text
		}
		if needsShell(name, value) {
			exported[name] = value
		}
	}
	if len(exported) > 0 {
		env[exportsVar] = exported.formatExport()
	}
	return env
}

// buildForkEnv returns the envVars of a fork: those that envd reports for its parent, and overrides.
func buildForkEnv(parent, overrides map[string]string) map[string]string {
	env, exported := map[string]string{}, variables{}
	maps.Copy(env, parent)
	for _, name := range []string{"E2B_SANDBOX", "E2B_SANDBOX_ID", "E2B_TEMPLATE_ID", "E2B_EVENTS_ADDRESS"} {
		delete(env, name) // envd sets these for each sandbox
	}
	for name, text := range overrides {
		env[name] = text
		value := dockerfile.Word{Text: text}
		if needsShell(name, value) || strings.Contains(parent[exportsVar], " "+name+"=") && variableNamePattern.MatchString(name) {
			exported[name] = value
		}
	}
	if len(exported) > 0 {
		env[exportsVar] += "\n" + exported.formatExport()
	}
	return env
}
