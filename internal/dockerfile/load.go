package dockerfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// maxTextBytes is the maximum size of a Dockerfile or an ignore file.
const maxTextBytes = 1 << 20

// imageReferencePattern is looser than Docker's grammar, which registries enforce, but admits
// only one plain word with no empty part.
var imageReferencePattern = regexp.MustCompile(`^(?:\[[[:xdigit:]:]+\]|[[:alnum:]][\w.-]*)(?:[:/@]\w[\w.+-]*)*$`)

// LoadRequest calls FromImage or Load, whichever req selects.
func LoadRequest(req *driver.BuildRequest) (b *Build, err error) {
	if req.Image != "" {
		b, err = FromImage(req.Image)
	} else {
		b, err = Load(req.Dockerfile)
	}
	if err == nil && req.OnLoad != nil {
		req.OnLoad(b.Base)
	}
	return b, err
}

// FromImage returns the Build that adds nothing to an image. Any error is an *Error.
func FromImage(ref string) (*Build, error) {
	b := &Build{Base: ref, Image: ref, Text: "FROM " + ref + "\n"}
	if !imageReferencePattern.MatchString(ref) {
		return nil, b.newLineError(0, "not an image reference (expected one like python:3.12-slim)")
	}
	b.Instructions = []Instruction{{Line: 1, Name: "FROM", Text: ref}}
	b.Name = computeTemplateName(ref, strings.ToLower(ref), nil)
	return b, nil
}

// Load reads a Dockerfile and finds and hashes the files that it copies, all of
// which must be in its directory. Any error is an *Error.
func Load(path string) (*Build, error) {
	b := &Build{Path: path}
	saved, err := readText(os.Open(path))
	if err != nil {
		return nil, b.newReadError(saved, err)
	}
	context := &contextDir{dockerfile: path}
	defer context.close()
	if err := b.read(saved, context); err != nil {
		return nil, err
	}
	return b, nil
}

// newReadError converts an error of readText to an *Error.
func (b *Build) newReadError(saved string, err error) error {
	notFound := &Error{Path: b.Path, Message: "Dockerfile not found: " + b.Path, missing: true}
	if errors.Is(err, fs.ErrNotExist) {
		return notFound
	}
	if info, err := os.Stat(b.Path); err == nil && info.IsDir() {
		notFound.Message += " is a directory"
		return notFound
	}
	if before, _, ok := strings.Cut(saved, "\x00"); ok {
		return b.newLineError(strings.Count(before, "\n")+1, "%v", err)
	}
	return b.errorf(0, "cannot be read: %v", unwrapPathError(err))
}

func (b *Build) read(saved string, context *contextDir) error {
	b.Text = normalizeLineEndings(saved)
	escape, err := b.parse()
	if err != nil {
		return err
	}
	if err := b.checkStages(); err != nil {
		return err
	}
	if err := b.evaluate(escape, context); err != nil {
		return err
	}
	b.removeEmptyCopies()
	b.Name = computeTemplateName(b.Base, saved, b.Context)
	return nil
}

// readText takes the results of an Open call. It returns text that has a NUL along with its error.
func readText(f *os.File, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxTextBytes+1))
	text := string(data)
	switch {
	case err != nil:
		return "", err
	case len(text) > maxTextBytes:
		return "", fmt.Errorf("the file is larger than %d MiB", maxTextBytes>>20)
	case strings.Contains(text, "\x00"):
		return text, errors.New("the file is UTF-16 or binary; save it as UTF-8")
	}
	return text, nil
}

var lineEnd = regexp.MustCompile(`\r*\n|\r+$`)

// normalizeLineEndings drops a BOM and makes every line end LF. A lone CR ends a line only
// in a file that has no LF; elsewhere it is text, as it is to Docker.
func normalizeLineEndings(text string) string {
	text = strings.TrimLeft(text, "\uFEFF")
	if !strings.Contains(text, "\n") {
		return strings.ReplaceAll(text, "\r", "\n")
	}
	return lineEnd.ReplaceAllString(text, "\n")
}

// checkStages requires exactly one FROM, with nothing but ARG before it.
func (b *Build) checkStages() error {
	var stages []Instruction
	var found []string
	for _, in := range b.Instructions {
		if in.Name == "FROM" {
			stages = append(stages, in)
			image, _ := cutWord(in.Text)
			found = append(found, fmt.Sprintf("line %d (FROM %s)", in.Line, strings.Trim(strconv.Quote(image), `"`)))
		}
	}
	if len(stages) == 0 {
		return b.errorf(0, "contains no FROM instruction; a valid single-stage build must start with one FROM")
	}
	if len(stages) > 1 {
		return b.errorf(stages[1].Line, "is multi-stage (found %d FROM instructions: %s). "+
			"Only single-stage builds are supported; merge the stages or pre-build the artifact and COPY it in",
			len(stages), strings.Join(found, ", "))
	}
	for _, in := range b.Instructions {
		if in.Line < stages[0].Line && in.Name != "ARG" {
			return b.RejectInstruction(in, "only ARG may come before FROM")
		}
	}
	return nil
}
