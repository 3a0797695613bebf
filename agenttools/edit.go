package agenttools

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

const (
	maxEditSize      = 16 << 20
	maxListedMatches = 10
	// fileLock serializes all writes, since several paths can name one file.
	fileLock = "files"
)

type writeInput struct {
	Path    string `json:"path" help:"The file. A relative path starts at the workspace, not at a session's directory."`
	Content string `json:"content" help:"The complete contents, which are written exactly."`
}

func (s *toolSet) newWriteTool() Tool {
	const description = "Create a file, with its parent directories, or replace all of its contents. An existing file keeps its mode. " +
		"To change part of a file, use edit_file."
	return NewTool("write_file", description, func(ctx context.Context, in writeInput) (Result, error) {
		err := s.storeFile(ctx, in.Path, func(string) (string, error) { return in.Content, nil })
		return Result{Text: fmt.Sprintf("Wrote %d bytes to %s", len(in.Content), formatPath(in.Path))}, err
	})
}

type editInput struct {
	Path  string `json:"path" help:"The file. A relative path starts at the workspace, not at a session's directory."`
	Edits []edit `json:"edits" help:"The replacements, in order. Each applies to the result of the previous one."`
}

type edit struct {
	OldText    string `json:"old_text" help:"The exact text to replace, with its indentation and without read_file's line numbers."`
	NewText    string `json:"new_text" help:"The replacement. An empty string deletes old_text."`
	ReplaceAll bool   `json:"replace_all,omitzero" help:"Replace every occurrence. Otherwise old_text must occur exactly once."`
}

func (s *toolSet) newEditTool() Tool {
	const description = "Replace exact text in a file. If any edit fails, the file is unchanged. " +
		"The file keeps its mode and its line endings: a newline in old_text also matches CRLF."
	return NewTool("edit_file", description, func(ctx context.Context, in editInput) (Result, error) {
		if len(in.Edits) == 0 {
			return Result{}, newInputError("edits is empty, expected at least one edit")
		}
		totalCount := 0
		err := s.storeFile(ctx, in.Path, func(name string) (string, error) {
			text, err := s.readEditableFile(ctx, name)
			for i := 0; err == nil && i < len(in.Edits); i++ {
				var count int
				if text, count, err = in.Edits[i].applyTo(text); err != nil {
					err = newInputError("The file is unchanged, because edits[%d] failed: %v", i, err)
				}
				totalCount += count
			}
			return text, err
		})
		return Result{Text: fmt.Sprintf("Made %d replacement(s) in %s", totalCount, formatPath(in.Path))}, err
	})
}

// storeFile writes the result of getContent, which receives the resolved path.
func (s *toolSet) storeFile(ctx context.Context, path string, getContent func(name string) (string, error)) error {
	name, err := s.resolvePath(path)
	if err != nil {
		return err
	}
	unlock, err := s.acquireLock(ctx, fileLock)
	if err != nil {
		return err
	}
	defer unlock()
	content, err := getContent(name)
	if err == nil {
		_, err = s.sandbox.Upload(ctx, name, strings.NewReader(content), nil)
	}
	return explainFileError(path, err)
}

var errTooLarge = newInputError("the file exceeds the limit of %d bytes for an edit; use run_shell, with a program such as sed", maxEditSize)

func (s *toolSet) readEditableFile(ctx context.Context, name string) (string, error) {
	buffer := limitedBuffer{limit: maxEditSize}
	_, err := s.sandbox.Download(ctx, name, &buffer)
	switch {
	case err != nil && ctx.Err() != nil: // the download may still be writing
		return "", err
	case buffer.isFull:
		return "", errTooLarge
	case err == nil && strings.Contains(string(buffer.data), "\x00"):
		return "", errNotText
	}
	return string(buffer.data), err
}

func convertToLF(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// applyTo matches with LF line endings, and copies all that it does not change from the original text.
func (e edit) applyTo(text string) (edited string, count int, err error) {
	lfText, oldText, newText := convertToLF(text), convertToLF(e.OldText), convertToLF(e.NewText)
	if err := checkMatches(lfText, oldText, e.ReplaceAll); err != nil {
		return "", 0, err
	}
	if oldText == newText {
		return "", 0, errors.New("old_text and new_text are the same")
	}
	count = strings.Count(lfText, oldText)
	if len(text)+count*(len(newText)-len(oldText)) > maxEditSize {
		return "", 0, errTooLarge
	}
	prefixSize, suffixSize := measureCommonEnds(oldText, newText)
	var result strings.Builder
	source := lineEndingReader{rest: text, usesCRLF: strings.HasSuffix(text[:strings.IndexByte(text, '\n')+1], "\r\n")}
	for before := range strings.SplitSeq(lfText, oldText) {
		result.WriteString(source.readText(len(before)))
		if source.rest == "" {
			break
		}
		result.WriteString(source.readText(prefixSize))
		source.readText(len(oldText) - prefixSize - suffixSize)
		inserted := newText[prefixSize : len(newText)-suffixSize]
		if source.usesCRLF {
			inserted = strings.ReplaceAll(inserted, "\n", "\r\n")
		}
		result.WriteString(inserted)
		result.WriteString(source.readText(suffixSize))
	}
	return result.String(), count, nil
}

// measureCommonEnds returns the sizes of a common prefix and a common suffix that do not overlap.
func measureCommonEnds(a, b string) (prefixSize, suffixSize int) {
	maxSize := min(len(a), len(b))
	for prefixSize < maxSize && a[prefixSize] == b[prefixSize] {
		prefixSize++
	}
	for prefixSize+suffixSize < maxSize && a[len(a)-1-suffixSize] == b[len(b)-1-suffixSize] {
		suffixSize++
	}
	return prefixSize, suffixSize
}

// A lineEndingReader consumes text in which CRLF counts as one byte.
type lineEndingReader struct {
	rest     string
	usesCRLF bool // the last line ending that was read, or else the first in the text
}

func (r *lineEndingReader) readText(size int) string {
	end := 0
	for ; size > 0; size, end = size-1, end+1 {
		if r.rest[end] == '\n' {
			r.usesCRLF = false
		} else if r.rest[end] == '\r' && strings.HasPrefix(r.rest[end:], "\r\n") {
			r.usesCRLF, end = true, end+1
		}
	}
	text := r.rest[:end]
	r.rest = r.rest[end:]
	return text
}

// checkMatches says how to correct an oldText that does not identify what to replace.
func checkMatches(text, oldText string, allowsSeveral bool) error {
	first := strings.Index(text, oldText)
	switch {
	case oldText == "":
		return errors.New("old_text is empty; to insert text, include a neighboring line in old_text and new_text")
	case first < 0 && strings.Contains(removeSpace(text), removeSpace(oldText)):
		return errors.New("old_text occurs only with different white space; copy the indentation and the line breaks from read_file")
	case first < 0:
		return errors.New("old_text does not occur; copy it exactly from read_file, without the line numbers")
	case allowsSeveral || !strings.Contains(text[first+1:], oldText):
		return nil
	}
	var lineNumbers []int
	for offset := 0; len(lineNumbers) < maxListedMatches; offset++ {
		distance := strings.Index(text[offset:], oldText)
		if distance < 0 {
			break
		}
		offset += distance
		lineNumbers = append(lineNumbers, strings.Count(text[:offset], "\n")+1)
	}
	return fmt.Errorf("old_text occurs %d times, starting with the lines %v; include neighboring lines to make it unique, or set replace_all",
		max(len(lineNumbers), strings.Count(text, oldText)), lineNumbers)
}

var removeSpace = strings.NewReplacer(" ", "", "\t", "", "\n", "").Replace
