package e2b

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/rfb/rfb/internal/dockerfile"
)

// The builder interpolates paths and names into shell scripts without escaping them,
// and reads a source as a pattern.
const (
	shellCharacters   = "\"$`\\\n"
	patternCharacters = "*?[]{}"
)

var (
	accountNamePattern = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
	ownerPattern       = regexp.MustCompile(`^\w[\w.-]*(:\w[\w.-]*)?$`)
	octalModePattern   = regexp.MustCompile(`^[0-7]{3,4}$`)

	errInherited = errors.New("it uses a variable that the Dockerfile does not set, which E2B cannot look up; set it with ENV or ARG")
)

func checkPath(word dockerfile.Word) error {
	switch {
	case word.Inherits:
		return errInherited
	case word.Text == "" || strings.ContainsAny(word.Text, shellCharacters):
		return fmt.Errorf("E2B's builder rejects the path %q: it is empty or contains one of %q", word.Text, shellCharacters)
	}
	return nil
}

func (t *translator) setUser(word dockerfile.Word) error {
	if word.Inherits {
		return errInherited
	}
	name, group, hasGroup := strings.Cut(word.Text, ":")
	if hasGroup && group != name {
		return errors.New("E2B cannot set a group; specify only the user")
	}
	if name == "0" {
		name = rootUser
	}
	if !accountNamePattern.MatchString(name) {
		return fmt.Errorf("user is %q, expected a user name on E2B", name)
	}
	t.user = name
	t.addStep("USER", name)
	return nil
}

// addCopySteps adds a step for each source, since the builder takes one at a time.
func (t *translator) addCopySteps(in dockerfile.Instruction) error {
	if err := checkPath(in.Arg); err != nil {
		return err
	}
	owner, mode, err := t.parseOwnership(in.Flags)
	if err != nil {
		return err
	}
	dest := in.Arg.Text
	if len(in.Sources) > 1 && !strings.HasSuffix(dest, "/") {
		dest += "/"
	}
	for _, source := range in.Sources {
		switch {
		case source.URL != "":
			return errors.New("E2B cannot fetch a URL; use RUN curl")
		case source.Unpack:
			return fmt.Errorf("E2B cannot unpack %q; use COPY and RUN tar", source.Path)
		case strings.ContainsAny(source.Path, shellCharacters+patternCharacters) || strings.HasPrefix(path.Base(source.Path), "-"):
			return fmt.Errorf("E2B's builder would interpret special characters in %q; copy its parent directory", source.Path)
		}
		t.steps = append(t.steps, step{Type: "COPY", Args: []string{source.Path, dest, owner, mode}, files: source.Files})
	}
	return nil
}

func (t *translator) parseOwnership(flags []dockerfile.Flag) (owner, mode string, err error) {
	if t.user != "" {
		owner = rootUser // as in Docker; the builder would choose the current user
	}
	for _, flag := range flags {
		switch text := flag.Value.Text; {
		case flag.Value.Inherits:
			return "", "", errInherited
		case flag.Name == "chown" && ownerPattern.MatchString(text):
			owner = text
		case flag.Name == "chmod" && octalModePattern.MatchString(text):
			mode = text
		case flag.Name != "link":
			return "", "", fmt.Errorf("E2B takes --chown=user[:group] and an octal --chmod, not --%s=%q", flag.Name, text)
		}
	}
	return owner, mode, nil
}
