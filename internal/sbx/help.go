package sbx

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"text/tabwriter"
)

//go:embed SKILL.md
var skillText string

func (a *app) printSkill(context.Context) error {
	return a.printResult(struct {
		Skill string `json:"skill"`
	}{skillText}, skillText)
}

// formatHelp returns c's help or, for nil, the program's.
func (c *command) formatHelp() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	if c == nil {
		writeOverview(w)
	} else {
		fmt.Fprintf(w, "Usage: %s\n\n%s\n", c.formatUsage(), strings.TrimSpace(c.summary+".\n"+c.details))
		fmt.Fprintf(w, "\nOptions:\n%s\nExamples:\n  %s\n", formatFlags(c), strings.Join(c.examples, "\n  "))
	}
	w.Flush()
	return text.String()
}

func writeOverview(w *tabwriter.Writer) {
	fmt.Fprint(w, "Usage: sbx <command> [options]\n\nCreate sandboxes, run commands in them, and copy files in and out.\n\nCommands:\n")
	for _, c := range commands {
		fmt.Fprintf(w, "  %s\t%s\n", c.name, c.summary)
	}
	fmt.Fprintf(w, "\nOptions:\n%s\nPlatforms (choose with -p or $%s):\n", formatFlags(nil), defaultPlatformEnv)
	for _, s := range providers {
		requirement := "$" + s.requiredEnv
		if s.requiredEnv == "" {
			requirement = "only Linux"
		}
		fmt.Fprintf(w, "  %s\tneeds %s\n", s.name, requirement)
	}
	fmt.Fprint(w, `
Examples:
  sbx try "make test"

  export SBX_DEFAULT_PLATFORM=e2b
  id=$(sbx create)
  sbx upload -s $id ./project project
  sbx run -s $id --cwd project "npm ci && npm run build"
  sbx download -s $id project/dist ./dist
  sbx destroy -s $id --yes

sbx exits 2 for a usage error, 3 for a platform error and 4 for a conflict.
try, run, shell and result exit with the command's code. Every command takes --json.
`)
}

func formatFlags(c *command) string {
	var lines strings.Builder
	for _, f := range c.getAllFlags() {
		short := "   "
		if f.short != "" {
			short = "-" + f.short + ","
		}
		fmt.Fprintf(&lines, "  %s %s\t%s\n", short, f.formatUsage(), f.help)
	}
	return lines.String()
}

func (f *flag) formatUsage() string { return strings.TrimSpace("--" + f.name + " " + f.value) }

func (c *command) formatUsage() string {
	words := []string{"sbx", c.name}
	for _, f := range c.flags {
		switch {
		case f == flagPlatform || f == flagSandbox:
			words = append(words, "-"+f.short, f.value)
		case f.required:
			words = append(words, f.formatUsage())
		}
	}
	return strings.Join(append(append(words, "[options]"), c.args...), " ")
}
