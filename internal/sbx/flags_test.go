package sbx

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// formatCanonical serializes a command line in canonical form.
func (l *commandLine) formatCanonical() []string {
	words := []string{l.command.name}
	for _, f := range l.command.getAllFlags() {
		for _, value := range l.values[f] {
			if f.value != "" {
				value = "=" + value
			}
			words = append(words, "--"+f.name+value)
		}
	}
	return slices.Concat(words, []string{"--"}, l.args)
}

var validLines = map[string]string{
	"run make -s x -pe2b --json":             "run --platform=e2b --sandbox=x --json -- make",
	"--envfile f run --sandbox=a=b make":     "run --sandbox=a=b --envfile=f -- make",
	"run -s --json make":                     "run --sandbox=--json -- make",
	"run -s x -- --json":                     "run --sandbox=x -- --json",
	"run -s x make --env A=1 B=2 --env C=3":  "run --sandbox=x --env=A=1 --env=B=2 --env=C=3 -- make",
	"run -s x --env=A=1 make":                "run --sandbox=x --env=A=1 -- make",
	"run -s x --env A=1 B=2 make":            "run --sandbox=x --env=A=1 --env=B=2 -- make",
	"run --env A=1 make --env B=2 -s x":      "run --sandbox=x --env=A=1 --env=B=2 -- make",
	"run -s x --env A=1 -- make":             "run --sandbox=x --env=A=1 -- make",
	"upload a -s x -":                        "upload --sandbox=x -- a -",
	"create --template= --envfile=f --ttl 1": "create --template= --ttl=1 --envfile=f --",
	"run -s x -i -- ls -d x":                 "run --sandbox=x --interactive -- ls -d x",
	"run -s x --env TOKEN make":              "run --sandbox=x --env=TOKEN -- make",
	"run --env A=1 B=2 -h":                   "run --env=A=1 --env=B=2 --help --",
	"destroy -s a -s b":                      "destroy --sandbox=a --sandbox=b --",
	"run -it -s x bash":                      "run --sandbox=x --tty -- bash",
	"fork -s x -n3":                          "fork --sandbox=x --count=3 --",
	"run -h --nonsense":                      "run --help --",
}

func TestParseAcceptsValidLines(t *testing.T) {
	for text, expected := range validLines {
		line, err := parseCommandLine(strings.Fields(text))
		if err != nil {
			t.Errorf("%s: %v", text, err)
		} else if got := strings.Join(line.formatCanonical(), " "); got != expected {
			t.Errorf("%s\n got %s\nexpected %s", text, got, expected)
		}
	}
}

func TestParseKeepsLastValueOfRepeatedFlag(t *testing.T) {
	line, err := parseCommandLine(strings.Fields("ps -p a --platform b"))
	if err != nil || line.getValue(flagPlatform) != "b" {
		t.Errorf("got %v, %v", line, err)
	}
}

func TestParseRejectsInvalidLines(t *testing.T) {
	for text, expected := range map[string]string{
		"craete":                       `Unknown command "craete". Did you mean create?`,
		"RUN":                          "Did you mean run?",
		"exec":                         "Did you mean run?",
		"down":                         "Did you mean download?",
		"kill":                         "--sandbox is required",
		"rm":                           `Unknown command "rm". See sbx --help`,
		"run -s x python3 -V":          `sbx run -s ID "python3 -V" or sbx run -s ID -- python3 -V`,
		"run -s x pytest --help":       `"pytest --help"`,
		"run -s x --env A=1 secret -h": `"COMMAND -h"`,
		"run -s x ls -d secret":        `Unknown option "-d". See sbx run --help. Quote the whole command`,
		"run -s x ls -- secret":        "Too many arguments for run (got 2)",
		"run -s x ls -s y":             "run takes one --sandbox (got 2)",
		"destroy --sandbox= -s x":      "--sandbox is required",
		"frobnicate":                   "See sbx --help",
		"run --timout=secret":          `Unknown option "--timout". Did you mean --timeout?`,
		"run --back":                   "Did you mean --background?",
		"ps -json":                     `Unknown option "-json". Did you mean --json?`,
		"run -hx":                      `Unknown option "-hx"`,
		"list -p e2b":                  `Unknown option "-p". See sbx list --help`,
		"-p e2b ps":                    "-p must follow the command name",
		"list --json=true":             "--json takes no value",
		"ps -p":                        "--platform needs a value",
		"run make":                     "--sandbox is required",
		"stop --sandbox=":              "--sandbox is required",
		"preview -s x":                 "--port is required",
		"run -s x":                     "Missing argument <command>",
		"run -s x --env A=1":           "Missing argument <command>",
		"upload -s x a":                "Missing argument <remotePath>",
		"run -s x echo secret":         "Too many arguments for run (got 2)",
		"create --env=A=1 B=secret":    "Too many arguments for create",
	} {
		_, err := parseCommandLine(strings.Fields(text))
		if got := fmt.Sprint(err); !strings.Contains(got, expected) || strings.Contains(got, "secret") {
			t.Errorf("%s\n got %s\nexpected %s", text, got, expected)
		}
	}
}

// FuzzParse checks that a line is a usage error or means what its canonical form does.
func FuzzParse(f *testing.F) {
	for text := range validLines {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		line, err := parseCommandLine(strings.Split(text, " "))
		if err != nil {
			if !hasType[userError](err) {
				t.Fatalf("not a usage error: %v", err)
			}
			return
		}
		if line.command == nil || line.hasFlag(flagHelp) || line.hasFlag(flagVersion) {
			return
		}
		again, err := parseCommandLine(line.formatCanonical())
		if err != nil || again.command != line.command || !slices.Equal(again.args, line.args) || !reflect.DeepEqual(again.values, line.values) {
			t.Fatalf("%q reads differently as %q: %v", text, line.formatCanonical(), err)
		}
	})
}
