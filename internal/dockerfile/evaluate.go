package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// amd64Platform matches Docker's spellings of linux/amd64, which FROM's flag is normalized to.
var amd64Platform = regexp.MustCompile(`(?i)^(?:linux|(?:linux/)?(?:amd64|x86[_-]64)(?:/v1)?)$`)

// An evaluator evaluates the instructions in order and tracks their variables.
type evaluator struct {
	build   *Build
	scope   scope
	globals map[string]*Word // the ARGs before FROM, which an ARG without a default redeclares
	context *contextDir
}

// evaluate fills in Base, Image, Context and the rest of each instruction.
func (b *Build) evaluate(escape byte, context *contextDir) error {
	e := &evaluator{build: b, scope: scope{vars: newPlatformArgs(), escape: escape}, context: context}
	for i := range b.Instructions {
		in := &b.Instructions[i]
		if err := cmp.Or(e.evaluateInstruction(in), e.scope.countExpansion(0)); err != nil {
			return b.RejectInstruction(*in, err.Error())
		}
	}
	b.Context = context.included.listFiles()
	return nil
}

// newPlatformArgs returns the ARGs that Docker predefines. Every platform builds on and for linux/amd64.
func newPlatformArgs() map[string]*Word {
	vars := map[string]*Word{}
	for name, text := range map[string]string{"PLATFORM": "linux/amd64", "OS": "linux", "ARCH": "amd64", "VARIANT": ""} {
		value := newLiteral(text)
		vars["BUILD"+name], vars["TARGET"+name] = &value, &value
	}
	return vars
}

func (e *evaluator) evaluateInstruction(in *Instruction) error {
	for i, flag := range in.Flags {
		in.Flags[i].Value = e.expand(in, flag.Value.Text)
	}
	switch in.Name {
	case "FROM":
		return e.evaluateFrom(in)
	case "ARG":
		return e.evaluateArg(in)
	case "ENV":
		return e.evaluateEnv(in)
	case "WORKDIR", "USER":
		in.Arg = e.expand(in, in.Text)
	case "COPY", "ADD":
		return e.evaluateCopy(in)
	case "RUN":
		return e.includeBindMounts(in)
	}
	return nil
}

// expand records an error in in.Unexpanded for the platform to handle: one
// whose servers parse the Dockerfile does not need the result.
func (e *evaluator) expand(in *Instruction, text string) Word {
	word, err := e.scope.expand(text)
	if err != nil {
		in.Unexpanded = cmp.Or(in.Unexpanded, err.Error())
		return Word{Inherits: true}
	}
	return word
}

func (e *evaluator) evaluateFrom(in *Instruction) error {
	words := strings.Fields(in.Text)
	if len(words) != 1 && (len(words) != 3 || !strings.EqualFold(words[1], "AS")) {
		return errors.New("expected an image, or an image, AS and a name")
	}
	image, err := e.scope.expand(words[0])
	if err != nil {
		return err
	}
	if !imageReferencePattern.MatchString(image.Text) {
		if image.Text != words[0] {
			return fmt.Errorf("%q gives %.80q, which is not an image reference; each ARG that it uses needs a default", words[0], image.Text)
		}
		return fmt.Errorf("%.80q is not an image reference", image.Text)
	}
	for i, flag := range in.Flags {
		if flag.Name == "platform" && amd64Platform.MatchString(flag.Value.Text) {
			in.Flags[i].Value = newLiteral("linux/amd64")
		}
	}
	e.build.Base, e.build.Image = words[0], image.Text
	e.globals, e.scope.vars, e.scope.inImage = e.scope.vars, map[string]*Word{}, true
	return nil
}

func (e *evaluator) evaluateArg(in *Instruction) error {
	for _, word := range splitQuotedWords(in.Text, e.scope.escape) {
		name, text, hasDefault := strings.Cut(word, "=")
		if name == "" {
			return fmt.Errorf("%.40q has no name", word)
		}
		value := cmp.Or(e.globals[name], e.scope.vars[name])
		if hasDefault {
			expanded := e.expand(in, text)
			value = &expanded
		}
		e.scope.vars[name] = value
		if value != nil {
			in.Vars = append(in.Vars, Var{name, *value})
		}
	}
	return nil
}

func (e *evaluator) evaluateEnv(in *Instruction) error {
	words := splitQuotedWords(in.Text, e.scope.escape)
	if !strings.Contains(words[0], "=") {
		name, value := cutWord(in.Text)
		if value == "" {
			return fmt.Errorf("%.40q has no value", name)
		}
		words = []string{name + "=" + value}
	}
	for i, word := range words {
		name, value, ok := strings.Cut(word, "=")
		if !ok || name == "" {
			return fmt.Errorf("word %d is not NAME=value; quote a value that has spaces", i+1)
		}
		in.Vars = append(in.Vars, Var{e.expand(in, name).Text, e.expand(in, value)})
	}
	// Values see the variables as they were before the instruction.
	for _, v := range in.Vars {
		e.scope.vars[v.Name] = &v.Value
	}
	return nil
}
