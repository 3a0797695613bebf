package sbx

import (
	"fmt"
	"io"
	"strings"
)

const shellNames = "bash zsh fish"

var completionWriters = map[string]func(io.Writer){"bash": writeBashCompletion, "zsh": writeZshCompletion, "fish": writeFishCompletion}

func (a *app) printCompletion() error {
	write, ok := completionWriters[a.args[0]]
	if !ok {
		return newUsageError("Unknown shell %q. Valid values: %s", a.args[0], strings.ReplaceAll(shellNames, " ", ", "))
	}
	var script strings.Builder
	write(&script)
	return a.printResult(struct {
		Script string `json:"script"`
	}{script.String()}, script.String())
}

// formatChoices returns the values of c's argument, separated by spaces, or "" if it may be any word.
func (c *command) formatChoices() string {
	switch c {
	case helpCommand:
		return strings.Join(listCommandNames(), " ")
	case completionCommand:
		return shellNames
	}
	return ""
}

func formatPlatformChoices() string { return strings.ReplaceAll(joinPlatformNames(), ",", "") }

func writeBashCompletion(w io.Writer) {
	formatFlagNames := func(c *command) (names string) {
		for _, f := range c.getAllFlags() {
			names += " --" + f.name
		}
		return names[1:]
	}
	fmt.Fprintf(w, `_sbx() {
	local current=${COMP_WORDS[COMP_CWORD]} word flags='%s' choices='%s'
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		case $word in
`, formatFlagNames(nil), helpCommand.formatChoices())
	for _, c := range commands {
		fmt.Fprintf(w, "\t\t%s) flags='%s' choices='%s'; break ;;\n", c.name, formatFlagNames(c), c.formatChoices())
	}
	fmt.Fprintf(w, `		esac
	done
	case ${COMP_WORDS[COMP_CWORD-1]} in
	-p | --platform) choices='%s' ;;
	--envfile) choices= ;;
	esac
	[[ $current != -* ]] || choices=$flags
	COMPREPLY=($(compgen -W "$choices" -- "$current"))
}
complete -o default -F _sbx sbx
`, formatPlatformChoices())
}

func writeZshCompletion(w io.Writer) {
	escape := strings.NewReplacer("'", `'\''`, "[", `\[`, "]", `\]`, ":", `\:`).Replace
	fmt.Fprint(w, "#compdef sbx\n_sbx() {\n\tif ((CURRENT == 2)); then\n\t\tlocal -a names=(\n")
	for _, c := range commands {
		fmt.Fprintf(w, "\t\t\t'%s:%s'\n", c.name, escape(c.summary))
	}
	fmt.Fprint(w, "\t\t)\n\t\t_describe command names\n\t\treturn\n\tfi\n\tshift words\n\t((CURRENT--))\n\tcase $words[1] in\n")
	for _, c := range commands {
		fmt.Fprintf(w, "\t%s) _arguments -S", c.name)
		for _, f := range c.getAllFlags() {
			action := ""
			if f == flagPlatform {
				action = ":name:(" + formatPlatformChoices() + ")"
			} else if f.value != "" {
				action = ":value:_files"
			}
			fmt.Fprintf(w, " \\\n\t\t'*--%s[%s]%s'", f.name, escape(f.help), action)
			if f.short != "" {
				fmt.Fprintf(w, " \\\n\t\t'*-%s[%s]%s'", f.short, escape(f.help), action)
			}
		}
		if choices := c.formatChoices(); choices != "" {
			fmt.Fprintf(w, " ':name:(%s)'", choices)
		} else if len(c.args) > 0 {
			fmt.Fprint(w, " '*:argument:_files'")
		}
		fmt.Fprint(w, " ;;\n")
	}
	fmt.Fprint(w, "\tesac\n}\nif [[ $funcstack[1] == _sbx ]]; then _sbx \"$@\"; else compdef _sbx sbx; fi\n")
}

func writeFishCompletion(w io.Writer) {
	escape := strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace
	fmt.Fprint(w, "function __sbx_is_command\n\tset -l words (commandline -opc)\n\ttest \"$words[2]\" = $argv[1]\nend\n")
	for _, c := range commands {
		fmt.Fprintf(w, "complete -c sbx -n __fish_use_subcommand -f -a %s -d '%s'\n", c.name, escape(c.summary))
		prefix := "complete -c sbx -n '__sbx_is_command " + c.name + "'"
		if choices := c.formatChoices(); choices != "" {
			fmt.Fprintf(w, "%s -f -a '%s'\n", prefix, choices)
		}
		for _, f := range c.getAllFlags() {
			options := "-l " + f.name
			if f.short != "" {
				options += " -s " + f.short
			}
			if f == flagPlatform {
				options += " -x -a '" + formatPlatformChoices() + "'"
			} else if f.value != "" {
				options += " -r"
			}
			fmt.Fprintf(w, "%s %s -d '%s'\n", prefix, options, escape(f.help))
		}
	}
}
