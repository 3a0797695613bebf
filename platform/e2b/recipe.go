package e2b

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/dockerfile"
	"github.com/rfb/rfb/internal/shell"
)

const (
	rootUser    = "root"
	defaultUser = "user" // the builder adds this account, with sudo, to every image
	defaultHome = "/home/user"
)

// ignoredInstructions do not change a template's files or its commands' environment.
var ignoredInstructions = []string{"EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "ONBUILD", "STOPSIGNAL", "VOLUME"}

var variableNamePattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// A step is one unit of work for E2B's builder, which does not receive the Dockerfile.
type step struct {
	Type      string   `json:"type"`
	Args      []string `json:"args"`
	FilesHash string   `json:"filesHash,omitempty"`

	files dockerfile.Files // the sources of a COPY
}

// A recipe is a Dockerfile translated to the builder's request format.
type recipe struct {
	image    string
	steps    []step
	startCmd string
	env      variables // set by ENV, for the sandbox's commands
	notes    []string  // about instructions that behave differently from Docker
}

// A translator contains the state set by earlier instructions.
type translator struct {
	recipe
	user            string
	hasWorkdir      bool
	shell           []string  // from SHELL; nil is the builder's bash
	exported        variables // those that each command must set for itself
	entrypoint, cmd []string
}

// translate converts b to a recipe. It rejects instructions that E2B would execute differently from Docker.
func translate(b *dockerfile.Build) (*recipe, error) {
	t := &translator{image: b.Image, steps: []step{}, env: variables{}, exported: variables{}}
	t.notes = b.ListNotes("E2B", ignoredInstructions...)
	fromIndex := slices.IndexFunc(b.Instructions, func(in dockerfile.Instruction) bool { return in.Name == "FROM" })
	for _, in := range b.Instructions[fromIndex:] {
		if err := t.translateInstruction(in); err != nil {
			return nil, b.RejectInstruction(in, err.Error())
		}
	}
	if b.Path != "" {
		t.addDefaults()
	}
	return &t.recipe, nil
}

// addDefaults sets Docker's initial user and directory for the build, and E2B's defaults for the sandbox.
func (t *translator) addDefaults() {
	t.steps = slices.Insert(t.steps, 0, step{Type: "USER", Args: []string{rootUser}}, step{Type: "WORKDIR", Args: []string{"/"}})
	if t.user == "" {
		t.addStep("USER", defaultUser)
	}
	if !t.hasWorkdir {
		t.addStep("WORKDIR", defaultHome)
	}
	if argv := slices.Concat(t.entrypoint, t.cmd); len(argv) > 0 {
		// A failed start command would fail the build, which in Docker does not run it.
		t.startCmd = t.prependExports(shell.Quote(argv...) + ` || echo "the start command exited with status $?"`)
		t.notes = append(t.notes, "E2B starts CMD and ENTRYPOINT once, during the build; each sandbox resumes that process")
	}
}

func (t *translator) addStep(kind string, args ...string) {
	t.steps = append(t.steps, step{Type: kind, Args: args})
}

func (t *translator) translateInstruction(in dockerfile.Instruction) error {
	if slices.Contains(ignoredInstructions, in.Name) {
		return nil
	}
	if in.Unexpanded != "" {
		return errors.New(in.Unexpanded)
	}
	if err := t.checkFlags(in); err != nil {
		return err
	}
	switch in.Name {
	case "FROM":
		if t.image == "scratch" {
			return errors.New("E2B needs a Linux distribution to build on")
		}
	case "ENV", "ARG":
		return t.setVariables(in)
	case "RUN":
		t.addStep("RUN", t.prependExports(t.formatRunCommand(in)))
	case "COPY", "ADD":
		return t.addCopySteps(in)
	case "WORKDIR":
		t.addStep("WORKDIR", in.Arg.Text)
		t.hasWorkdir = true
		return checkPath(in.Arg)
	case "USER":
		return t.setUser(in.Arg)
	case "SHELL":
		if t.shell = in.Exec; len(t.shell) == 0 {
			return errors.New(`expected a JSON array such as ["/bin/bash", "-c"]`)
		}
	case "CMD":
		t.cmd = t.getArgv(in)
	case "ENTRYPOINT":
		t.entrypoint = t.getArgv(in)
	default:
		return errors.New("unsupported by E2B's builder; remove it")
	}
	return nil
}

func (t *translator) checkFlags(in dockerfile.Instruction) error {
	for _, flag := range in.Flags {
		switch in.Name + " --" + flag.Name {
		case "COPY --chown", "COPY --chmod", "COPY --link", "ADD --chown", "ADD --chmod", "ADD --link":
		case "RUN --mount":
			if !flag.IsCacheMount() {
				return errors.New("E2B's builder has no --mount, and only type=cache can be omitted")
			}
			t.notes = append(t.notes, fmt.Sprintf("Dockerfile line %d: --mount=type=cache has no effect on E2B", in.Line))
		case "FROM --platform":
			if flag.Value.Text != "linux/amd64" {
				return errors.New("E2B builds only for linux/amd64")
			}
		default:
			return fmt.Errorf("E2B's builder has no --%s", flag.Name)
		}
	}
	return nil
}

// setVariables uses an ENV step only for values that the step preserves. The builder
// expands every $ in them, in a shell without the variables of the image or earlier steps.
func (t *translator) setVariables(in dockerfile.Instruction) error {
	var pairs []string
	for _, v := range in.Vars {
		if in.Name == "ENV" {
			t.env[v.Name] = v.Value
		}
		switch {
		case !needsShell(v.Name, v.Value) && !strings.Contains(v.Value.Text, "$") && !t.isInherited(v.Name):
			delete(t.exported, v.Name)
			pairs = append(pairs, v.Name, v.Value.Text)
		case variableNamePattern.MatchString(v.Name):
			t.exported[v.Name] = v.Value
		default:
			return fmt.Errorf("on E2B the value of %q cannot contain a $, because the name is not a valid shell variable name", v.Name)
		}
	}
	if pairs != nil {
		t.addStep("ENV", pairs...)
	}
	return nil
}

// isInherited reports whether an exported value may expand the image's value of name.
func (t *translator) isInherited(name string) bool {
	for _, value := range t.exported {
		if value.Inherits && strings.Contains(value.Shell, "${"+name) {
			return true
		}
	}
	return false
}

func (t *translator) prependExports(command string) string {
	if len(t.exported) == 0 {
		return command
	}
	return t.exported.formatExport() + "\n" + command
}

// getArgv returns the command line of a CMD or an ENTRYPOINT.
func (t *translator) getArgv(in dockerfile.Instruction) []string {
	switch {
	case in.Exec != nil:
		return in.Exec
	case t.shell != nil:
		return append(slices.Clone(t.shell), in.Text)
	}
	return []string{"/bin/sh", "-c", in.Text}
}

// runScript saves $1 as a program and runs it, so that its #! line takes effect.
const runScript = `f=$(mktemp) && printf %s "$1" >"$f" && chmod +x "$f" && "$f"; code=$?; rm -f "$f"; exit $code`

func (t *translator) formatRunCommand(in dockerfile.Instruction) string {
	if in.Exec != nil {
		return shell.Quote(in.Exec...)
	}
	script := in.GetScript()
	if len(in.Heredocs) == 1 && script == in.Heredocs[0].Body && strings.HasPrefix(script, "#!") {
		return shell.Quote("/bin/sh", "-c", runScript, "sh", script)
	}
	if t.shell != nil {
		return shell.Quote(t.shell...) + " " + shell.Quote(script)
	}
	return script
}
