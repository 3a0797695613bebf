package sbx

import (
	"regexp"
	"slices"
	"strings"
)

// A flag is one option. The standard flag package cannot mix options with arguments.
type flag struct {
	name     string // without dashes
	short    string
	value    string // the value's placeholder in help; empty for a boolean flag
	help     string
	required bool
	variadic bool // it repeats, and takes the words up to the next flag
}

func (f *flag) matchesName(name string) bool {
	return name == "--"+f.name || f.short != "" && name == "-"+f.short
}

// A commandLine is a parsed invocation.
type commandLine struct {
	command *command // nil if none was named
	args    []string
	values  map[*flag][]string
}

func (l *commandLine) hasFlag(f *flag) bool { return len(l.values[f]) > 0 }

// getValue returns the last value given for f, or "".
func (l *commandLine) getValue(f *flag) string {
	if values := l.values[f]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// getSandboxIDs returns the distinct values of --sandbox, in order.
func (l *commandLine) getSandboxIDs() (ids []string) {
	for _, id := range l.values[flagSandbox] {
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// A parser contains the remaining arguments and the result so far.
type parser struct {
	commandLine
	words             []string
	flagsEnded        bool
	trailingArgCount  int   // of the arguments after "--"
	openVariadic      *flag // the variadic flag that takes the next plain word
	lastVariadic      *flag // the variadic flag that took the most recent one
	lastVariadicIndex int
}

// parseCommandLine reads the words after the program's name. It stops at --help or --version.
func parseCommandLine(words []string) (*commandLine, error) {
	p := &parser{values: map[*flag][]string{}, words: words}
	for len(p.words) > 0 {
		if err := p.parseWord(); err != nil {
			return nil, err
		}
		if p.hasFlag(flagHelp) || p.hasFlag(flagVersion) {
			return &p.commandLine, nil
		}
	}
	if p.command == nil {
		return &p.commandLine, nil
	}
	p.reclaimArgument()
	if err := p.checkFlags(); err != nil {
		return nil, err
	}
	return &p.commandLine, p.checkArguments()
}

func (p *parser) popWord() string {
	word := p.words[0]
	p.words = p.words[1:]
	return word
}

func (p *parser) parseWord() (err error) {
	word := p.popWord()
	switch isFlag := !p.flagsEnded && len(word) > 1 && word[0] == '-'; {
	case isFlag && word == "--":
		p.flagsEnded, p.openVariadic = true, nil
	case isFlag:
		err = p.parseFlag(word)
	case p.openVariadic != nil:
		p.lastVariadic, p.lastVariadicIndex = p.openVariadic, len(p.values[p.openVariadic])
		p.values[p.openVariadic] = append(p.values[p.openVariadic], word)
	case p.command == nil:
		p.command, err = findCommand(word)
	default:
		p.args = append(p.args, word)
		if p.flagsEnded {
			p.trailingArgCount++
		}
	}
	return err
}

func (p *parser) parseFlag(word string) error {
	name, value, attached := strings.Cut(word, "=")
	if word[1] != '-' {
		name, value, attached = word[:2], word[2:], len(word) > 2
	}
	known := p.command.getAllFlags()
	if (word == "-it" || word == "-ti") && slices.Contains(known, flagTerminal) { // as in docker and kubectl
		return p.parseFlag("-t")
	}
	i := slices.IndexFunc(known, func(f *flag) bool { return f.matchesName(name) })
	if i < 0 || attached && known[i].value == "" && word[1] != '-' {
		return p.newUnknownFlagError(word)
	}
	f := known[i]
	switch {
	case (f == flagHelp || f == flagVersion) && p.findRemoteProgram() != "":
		// Printing sbx's own help or version would exit 0 without running the command.
		return newUsageError("%s after the command is ambiguous. %s", name, p.formatQuotingHint(name))
	case f.value == "" && attached:
		return newUsageError("--%s takes no value", f.name)
	case f.value != "" && !attached && len(p.words) == 0:
		return newUsageError("--%s needs a value: %s", f.name, f.formatUsage())
	case f.value != "" && !attached:
		value = p.popWord()
	}
	p.values[f] = append(p.values[f], value)
	p.openVariadic = nil
	if f.variadic && !attached {
		p.openVariadic = f
	}
	return nil
}

func (p *parser) newUnknownFlagError(word string) error {
	name, _, _ := strings.Cut(word, "=") // what follows may be a secret
	if p.command == nil && slices.ContainsFunc(commands, func(c *command) bool {
		return slices.ContainsFunc(c.getAllFlags(), func(f *flag) bool { return f.matchesName(name) })
	}) {
		return newUsageError("%s must follow the command name", name)
	}
	var names []string
	for _, f := range p.command.getAllFlags() {
		names = append(names, "--"+f.name)
	}
	hint := formatSuggestion(name, names, p.command)
	if p.findRemoteProgram() != "" {
		hint = strings.Replace(hint+". ", "?.", "?", 1) + p.formatQuotingHint(name)
	}
	return newUsageError("Unknown option %q. %s", name, hint)
}

// findRemoteProgram returns the first word so far of the command to run in the sandbox, or "".
func (p *parser) findRemoteProgram() string {
	switch {
	case p.command == nil || !p.command.takesArgv:
		return ""
	case len(p.args) > 0:
		return p.args[0]
	case p.lastVariadic != nil:
		word := p.values[p.lastVariadic][p.lastVariadicIndex]
		if name, _, assigns := strings.Cut(word, "="); !assigns || !envNamePattern.MatchString(name) {
			return word
		}
	}
	return ""
}

var programNamePattern = regexp.MustCompile(`^[\w./+-]+$`)

// formatQuotingHint shows how to pass arg to the remote program. It omits the
// other arguments, which may be secrets.
func (p *parser) formatQuotingHint(arg string) string {
	words := p.findRemoteProgram()
	if len(p.args) == 0 || !programNamePattern.MatchString(words) {
		words = "COMMAND"
	}
	words += " " + arg
	prefix := "sbx " + p.command.name
	if slices.Contains(p.command.flags, flagSandbox) {
		prefix += " -s ID"
	}
	return "Quote the whole command, or put it after --: " + prefix + ` "` + words + `" or ` + prefix + " -- " + words
}

// reclaimArgument moves the last variadic value to the positional arguments if one
// is missing, as in `run --env A=1 "make"`.
func (p *parser) reclaimArgument() {
	if p.lastVariadic != nil && len(p.args) < len(p.command.args) {
		values := p.values[p.lastVariadic]
		p.args = append(p.args, values[p.lastVariadicIndex])
		p.values[p.lastVariadic] = slices.Delete(values, p.lastVariadicIndex, p.lastVariadicIndex+1)
	}
}

func (p *parser) checkFlags() error {
	c := p.command
	for _, f := range c.flags {
		if f.required && (!p.hasFlag(f) || slices.Contains(p.values[f], "")) {
			return newUsageError("--%s is required. Usage: %s", f.name, c.formatUsage())
		}
	}
	if count := len(p.getSandboxIDs()); count > 1 && !c.takesManySandboxes {
		return newUsageError("%s takes one --sandbox (got %d). Usage: %s", c.name, count, c.formatUsage())
	}
	return nil
}

func (p *parser) checkArguments() error {
	c := p.command
	switch {
	case len(p.args) <= len(c.args):
	case !c.takesArgv:
		return newUsageError("Too many arguments for %s (got %d); quote one that has spaces. Usage: %s", c.name, len(p.args), c.formatUsage())
	case p.trailingArgCount < len(p.args):
		return newUsageError("Too many arguments for %s (got %d). %s", c.name, len(p.args), p.formatQuotingHint("ARGS"))
	}
	for i, name := range c.args {
		if optional := name[0] == '['; !optional && (i >= len(p.args) || p.args[i] == "") {
			return newUsageError("Missing argument %s. Usage: %s", name, c.formatUsage())
		}
	}
	return nil
}

// hasJSONFlag finds --json even among words that do not parse.
func hasJSONFlag(words []string) bool {
	if end := slices.Index(words, "--"); end >= 0 {
		words = words[:end]
	}
	return slices.Contains(words, "--"+flagJSON.name)
}
