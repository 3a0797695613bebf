//go:build unix

package blackbox

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// These cases need no platform.

func TestHelpAndVersionMatchManual(t *testing.T) {
	u := newUser(t)
	u.newCommand("-V").assertExitCode(0).assertStdout(version + "\n")
	u.newCommand("run", "--version").assertExitCode(0).assertStdout(version + "\n")
	overview := u.newCommand("--help").assertExitCode(0).assertStdoutContains("Examples:", "FORKD_URL").stdout.String()
	u.newCommand("help").assertExitCode(0).assertStdout(overview)
	u.newCommand().assertExitCode(2).assertStdout("").assertStderrContains(overview)

	manual, err := os.ReadFile("../../../docs/sbx.md")
	u.assertNoError(err)
	_, list, _ := strings.Cut(overview, "Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		name := strings.Fields(line)[0]
		help := u.newCommand(name, "-h").assertExitCode(0).assertStdoutContains("Usage: sbx "+name, "Examples:").stdout.String()
		u.newCommand("help", name).assertExitCode(0).assertStdout(help)
		for _, word := range append(regexp.MustCompile(`--[a-z-]+`).FindAllString(help, -1), "`"+name) {
			if !strings.Contains(string(manual), word) {
				t.Errorf("the manual does not mention %s of %s", word, name)
			}
		}
	}
}

func TestSkillExamplesParse(t *testing.T) {
	u := newUser(t)
	skill := u.newCommand("skill").assertExitCode(0).assertStdoutContains("---\nname: sbx\ndescription: ").stdout.String()
	examples := regexp.MustCompile(`(?m)^sbx (.* -p .*--json)`).FindAllStringSubmatch(skill, -1)
	if len(examples) == 0 {
		t.Fatal("the skill has no examples")
	}
	for _, example := range examples {
		words := regexp.MustCompile(`"[^"]*"|\S+`).FindAllString(example[1], -1)
		u.newCommand(words...).assertExitCode(2).assertJSONError("MISSING_API_KEY") // which comes after the syntax
	}
}

func TestListShowsConfiguredPlatforms(t *testing.T) {
	u := newUser(t, "DAYTONA_API_KEY=")
	u.newCommand("list", "--json").assertExitCode(0).assertStdout("[]\n")
	u.newCommand("list").assertExitCode(0).assertStdoutContains("No platforms configured.", "\n  export E2B_API_KEY=<your-key>    # E2B\n")

	u = newUser(t, "E2B_API_KEY=e2b_0123456789abcdefwxyz")
	u.newCommand("list", "--json").assertExitCode(0).assertStdout("[\n  {\n    \"platform\": \"e2b\",\n    \"configured\": true,\n    \"apiKeyEnvName\": \"E2B_API_KEY\"\n  }\n]\n")
	u.env = append(u.env, "DAYTONA_API_KEY=dtn_short", "FORKD_URL=http://forkd.invalid")
	u.newCommand("list").assertExitCode(0).assertStdout(`PLATFORM       KEY (masked)          STATUS
daytona        ****                  ready
e2b            e2b_01…wxyz           ready
forkd          (none)                ready
`)
}

func TestEnvfileSetsOnlyUnsetVariables(t *testing.T) {
	u := newUser(t, "DAYTONA_API_KEY=")
	u.writeFile(".env", "CODESANDBOX_API_KEY=unasked\n")
	u.writeFile("keys", "\ufeffexport E2B_API_KEY=\"e2b_0123456789abcdefwxyz\" # mine\r\nDAYTONA_API_KEY=loses\r\nSBX_DEFAULT_PLATFORM=codesandbox\r\n")
	const table = "PLATFORM       KEY (masked)          STATUS\ne2b            e2b_01…wxyz           ready\n"
	u.newCommand("--envfile", "keys", "list").assertExitCode(0).assertStdout(table)
	u.newCommand("list", "--envfile=keys").assertExitCode(0).assertStdout(table)
	u.newCommand("ps", "--envfile=keys").assertExitCode(2).assertStderrContains("[sbx] Environment variable CODESANDBOX_API_KEY is not set\n")

	u.writeFile("yaml", "# keys\nE2B_API_KEY: hunter2\n")
	p := u.newCommand("ps", "-p", "e2b", "--envfile", "yaml").assertExitCode(2).assertStderrContains("warning: yaml line 2 is not NAME=VALUE", "E2B_API_KEY is not set")
	if strings.Contains(p.stderr.String(), "hunter2") {
		p.failTest("the warning contains a secret")
	}

	u.writeFile("wide", "\xff\xfeA\x00=\x001\x00")
	u.newCommand("list", "--envfile", "wide").assertExitCode(2).assertStderrContains("Env file not readable: wide", "UTF-16")
	u.newCommand("list", "--envfile", ".").assertExitCode(2).assertStderrContains("is a directory")
	u.newCommand("list", "--envfile", "<none>", "--json").assertExitCode(2).assertStdout(`{
  "error": {
    "code": "CLI_USAGE",
    "message": "Env file not readable: <none>",
    "cause": ""
  }
}
`)
}

func TestPlatformSelectionReportsUsageErrors(t *testing.T) {
	u := newUser(t)
	u.newCommand("ps", "--json").assertExitCode(2).assertJSONError("CLI_USAGE", "--platform is required (or set SBX_DEFAULT_PLATFORM)")
	u.newCommand("ps", "-pE2B", "--json").assertExitCode(2).assertJSONError("CLI_USAGE", `Unknown platform "E2B". Valid values: daytona, e2b, codesandbox, forkd, local`)
	u.newCommand("create", "-p", "forkd", "--ttl", "x", "--json").assertExitCode(2).assertJSONError("MISSING_API_KEY", "FORKD_URL")
	u.newCommand("craete", "--json").assertExitCode(2).assertJSONError("CLI_USAGE", "Did you mean create?")
	u.newCommand("ps", "--jsno").assertExitCode(2).assertStdout("").assertStderrContains("Did you mean --json?")
}
