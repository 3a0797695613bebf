package codesandbox

import (
	"encoding/base64"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/rfb/rfb"
)

func TestEnvSurvivesColdBootAndWorkspaceCleanup(t *testing.T) {
	f := newFixture(t)
	const special = "it's \"$(touch x)\" \\ '\\'' \n-é\n"
	id := f.createSandbox(&rfb.CreateOptions{Env: map[string]string{"A": special, "UID": "7", "LONG": strings.Repeat("'", 40<<10)}}).ID()
	assertEnvThenRun := func(script string) {
		t.Helper()
		if got := f.runScript(f.connectSandbox(id), `printf '%s|' "$A" ${#LONG}; `+script); got != special+"|40960|" {
			t.Errorf("before %q: got %q, expected both values", script, got)
		}
	}
	assertEnvThenRun(":")
	f.stopVM(id, "shutdown")
	assertEnvThenRun("rm -r .codesandbox")
	assertEnvThenRun(`rm "$TMPDIR/.sbx-env"`)
	if got := f.runScript(f.connectSandbox(id), `printf %s "$A"`); got != "" || !strings.Contains(f.warnings.String(), "env was removed") {
		t.Errorf("got %q and the warnings %q, expected a warning about the lost environment", got, &f.warnings)
	}
	f.assertFiles(id)
}

func TestEnvIsEncryptedAndNotInheritedByFork(t *testing.T) {
	f := newFixture(t)
	parent := f.createSandbox(&rfb.CreateOptions{Env: map[string]string{"TOKEN": "hunter22"}})
	stored, err := os.ReadFile(f.getLocalPath(parent.ID(), ".codesandbox/sbx/env"))
	assertNoError(t, err)
	if decoded, _ := base64.StdEncoding.DecodeString(string(stored)); strings.Contains(string(stored)+string(decoded), "hunter22") {
		t.Error("the workspace contains the value in plaintext")
	}
	child, err := f.client.CreateSandbox(t.Context(), parent.ID(), &rfb.CreateOptions{Env: map[string]string{"B": "b"}})
	assertNoError(t, err)
	if got := f.runScript(child, `echo "$TOKEN$B"`); got != "b\n" {
		t.Errorf("got %q, expected only the child's variable", got)
	}
	f.assertFiles(child.ID(), ".codesandbox/sbx/.gitignore", ".codesandbox/sbx/env")
}

func TestLoadEnvReadsReleasedFormat(t *testing.T) {
	f := newFixture(t)
	c := f.newConnection()
	c.envKey = "KEY"
	_, err := c.runScript(t.Context(), `mkdir -p .codesandbox/sbx && printf %s "$1" >.codesandbox/sbx/env`,
		"vDyOeL0zwV9NN5cbA0as6YRR5Yoy0DcWMl07bMuqHiC+sv5TClVuY/SpaKJpyEuJYfCMzkI=")
	assertNoError(t, err)
	got, err := c.loadEnv(t.Context())
	if expected := map[string]string{"A": "it's a=b\n", "EMPTY": ""}; err != nil || !maps.Equal(got, expected) {
		t.Errorf("got %q, %v, expected %q", got, err, expected)
	}
}

func TestEnvValuesAreNotInTerminalCommands(t *testing.T) {
	f := newFixture(t)
	sb := f.createSandbox(&rfb.CreateOptions{Env: map[string]string{"A": "sandbox-secret"}})
	before := len(f.fake.ListCommands())
	result, err := sb.Exec(t.Context(), []string{"sh", "-c", `echo "$A $B"`}, &rfb.ExecOptions{Env: map[string]string{"B": "command-secret"}})
	if assertNoError(t, err); string(result.Stdout) != "sandbox-secret command-secret\n" {
		t.Errorf("got %q, expected both values", result.Stdout)
	}
	for _, command := range f.fake.ListCommands()[before:] {
		_, encoded, _ := strings.CutLast(strings.TrimSuffix(command, "'"), "'")
		if script, err := base64.StdEncoding.DecodeString(encoded); err != nil || strings.Contains(string(script), "-secret") {
			t.Errorf("got the script %q, %v, expected no value in it", script, err)
		}
	}
}

func FuzzEnvRoundTrip(f *testing.F) {
	f.Add(`'\''`, "' '=\n\xff")
	f.Fuzz(func(t *testing.T, first, second string) {
		expected := map[string]string{"A": first, "B": second}
		if got := decodeEnv(encodeEnv(expected)); !maps.Equal(got, expected) {
			t.Errorf("got %q, expected %q", got, expected)
		}
	})
}
