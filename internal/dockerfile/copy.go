package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	remoteURLPattern = regexp.MustCompile(`^(?:(?:https?|git|ssh)://|git@[^/]+:)`)
	inheritedSource  = regexp.MustCompile(`(?i)(?:^|,)(?:source|src)=[^,]*\$\{`)
)

func (e *evaluator) evaluateCopy(in *Instruction) error {
	words := in.Exec
	if in.Heredocs != nil {
		words = removeHeredocOpeners(in.Text)
	} else if words == nil {
		words = strings.Fields(in.Text)
	}
	if len(words) == 0 || len(words)+len(in.Heredocs) < 2 {
		return errors.New("expected at least a source and a destination")
	}
	patterns := words[:len(words)-1]
	in.Arg = e.expand(in, words[len(patterns)])
	if in.hasFlag("from") {
		return nil
	}
	for _, pattern := range patterns {
		sources, err := e.resolveSources(in, pattern)
		if err != nil {
			return err
		}
		in.Sources = append(in.Sources, sources...)
	}
	for _, doc := range in.Heredocs {
		in.Sources = append(in.Sources, e.newHeredocSource(in, doc))
	}
	return nil
}

// isEmptyCopy reports whether in is a COPY or ADD whose patterns all match
// nothing, which Docker accepts, as in "COPY .npmrc* /root/".
func (in Instruction) isEmptyCopy() bool {
	return (in.Name == "COPY" || in.Name == "ADD") && len(in.Sources) == 0 && !in.hasFlag("from")
}

func (in Instruction) hasFlag(name string) bool {
	return slices.ContainsFunc(in.Flags, func(f Flag) bool { return f.Name == name })
}

func (e *evaluator) resolveSources(in *Instruction, written string) ([]Source, error) {
	add := in.Name == "ADD"
	pattern, err := e.scope.expand(written)
	switch {
	case err != nil && strings.ContainsAny(written, `"'`):
		return nil, fmt.Errorf(`source %q: %w; write a path with spaces as ["a b", "/dest/"]`, written, err)
	case err != nil:
		return nil, fmt.Errorf("source %q: %w", written, err)
	case remoteURLPattern.MatchString(pattern.Text) && add:
		return []Source{{URL: pattern.Text}}, nil
	case remoteURLPattern.MatchString(pattern.Text):
		return nil, errors.New("a source cannot be a URL; use ADD")
	case pattern.Inherits || pattern.Text == "":
		// Docker would take an empty source for the entire context.
		return nil, fmt.Errorf("source %q is empty or needs a variable that the Dockerfile does not set", written)
	}
	sources, err := e.context.findSources(pattern.Text, in.hasFlag("parents"))
	sources = slices.Clone(sources)
	for i, source := range sources {
		sources[i].Unpack = add && !source.Dir && isArchive(source.Files[0])
	}
	return sources, err
}

func (e *evaluator) newHeredocSource(in *Instruction, doc Heredoc) Source {
	content := doc.Body
	if doc.Expand {
		word, err := e.scope.expandBody(doc.Body)
		if err != nil {
			in.Unexpanded = err.Error()
		} else if word.Inherits {
			in.Unexpanded = fmt.Sprintf("its here-document uses a variable that the Dockerfile does not set; write <<'%s' to keep the text as it is", doc.Name)
		}
		content = word.Text
	}
	file := newInlineFile(doc.Name, content)
	return Source{Path: file.Path, Files: Files{file}}
}

// includeBindMounts adds to the context what RUN --mount=type=bind reads from it.
func (e *evaluator) includeBindMounts(in *Instruction) error {
	for _, flag := range in.Flags {
		if flag.Name != "mount" {
			continue
		}
		options := flag.parseMountOptions()
		if cmp.Or(options["type"], "bind") != "bind" || options["from"] != "" {
			continue
		}
		source := cmp.Or(options["source"], options["src"], ".")
		// Without the check, an unknown variable would stand for the entire context.
		if in.Unexpanded != "" || inheritedSource.MatchString(flag.Value.Shell) {
			return errors.New("the source of its --mount cannot be resolved from the Dockerfile")
		}
		if _, err := e.context.findSources(source, false); err != nil {
			return err
		}
	}
	return nil
}

// IsCacheMount reports whether f is --mount=type=cache, which only speeds up later
// builds: a builder without mounts can ignore it.
func (f Flag) IsCacheMount() bool {
	return f.Name == "mount" && f.parseMountOptions()["type"] == "cache"
}

func (f Flag) parseMountOptions() map[string]string {
	options := map[string]string{}
	for option := range strings.SplitSeq(f.Value.Text, ",") {
		name, value, _ := strings.Cut(option, "=")
		options[strings.ToLower(name)] = value
	}
	options["type"] = strings.ToLower(options["type"])
	return options
}
