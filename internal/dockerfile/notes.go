package dockerfile

import (
	"fmt"
	"slices"
	"strings"
)

// ListNotes returns one message for each line that has no effect on platform: a
// COPY or ADD that matches no file, or an instruction whose name is in ignored.
func (b *Build) ListNotes(platform string, ignored ...string) []string {
	var notes []string
	all := slices.Concat(b.Instructions, b.emptyCopies)
	slices.SortFunc(all, func(a, b Instruction) int { return a.Line - b.Line })
	for _, in := range all {
		prefix := fmt.Sprintf("Dockerfile line %d: %s", in.Line, in.Name)
		switch {
		case in.isEmptyCopy():
			notes = append(notes, prefix+" has no effect: no file matches its sources, or all matches are ignored")
		case !slices.Contains(ignored, in.Name) || in.isDisabled():
		case in.Name == "CMD" || in.Name == "ENTRYPOINT":
			notes = append(notes, prefix+" has no effect on "+platform+"; start the program as a background job")
		default:
			notes = append(notes, prefix+" has no effect on "+platform)
		}
	}
	return notes
}

// isDisabled reports whether in only clears a setting of the base image, as CMD [] and HEALTHCHECK NONE do.
func (in Instruction) isDisabled() bool {
	return in.Exec != nil && len(in.Exec) == 0 || strings.EqualFold(in.Text, "NONE")
}
