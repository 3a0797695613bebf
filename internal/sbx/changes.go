package sbx

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/rfb/rfb/changeset"
	"github.com/rfb/rfb/internal/sbx/terminal"
)

// A changesDocument is what diff and apply print under --json, and what try adds to its own.
type changesDocument struct {
	Applied *bool         `json:"applied,omitzero"`
	Files   []changedFile `json:"files"`
	Patch   *largeString  `json:"patch,omitzero"`
	Skipped []skippedPath `json:"skipped,omitempty"`
}

type changedFile struct {
	Path string               `json:"path"`
	Kind changeset.ChangeKind `json:"kind"`
}

// newChangesDocument also names the skipped paths on stderr.
func (a *app) newChangesDocument(changes *changeset.Changes) *changesDocument {
	doc := &changesDocument{Skipped: a.reportSkipped(changes.Skipped)}
	for _, change := range changes.Files {
		doc.Files = append(doc.Files, changedFile{change.Path, change.Kind})
	}
	if len(doc.Files) == 0 {
		a.printHumanNote("no changes")
	}
	return doc
}

func (doc *changesDocument) formatFiles() string {
	var text strings.Builder
	for _, file := range doc.Files {
		fmt.Fprintf(&text, "%-9s %s\n", file.Kind, escapeControls(file.Path))
	}
	return text.String()
}

// An uploadedDir is a local directory, with a sandbox's changes to its copy.
type uploadedDir struct {
	path    string
	file    *baselineFile
	record  *uploadRecord
	changes *changeset.Changes
}

// openUploadedDir takes the local directory only from the command line. The caller closes its changes.
func (a *app) openUploadedDir(ctx context.Context) (*uploadedDir, error) {
	local := "."
	if len(a.args) > 0 {
		local = a.args[0]
	}
	path, err := getRealDir(local)
	if err != nil {
		return nil, err
	}
	key, err := loadUserKey()
	if err != nil {
		return nil, newUsageError("%s needs a key in the state directory, which XDG_STATE_HOME can name: %v", a.command.name, err)
	}
	sb, _, err := a.openSandbox(ctx, "")
	if err != nil {
		return nil, err
	}
	dir := &uploadedDir{path: path}
	if dir.file, err = a.openBaselineFile(ctx, sb, key, path); err != nil {
		return nil, err
	}
	if dir.record, err = dir.file.readRecord(ctx); errors.Is(err, fs.ErrNotExist) {
		return nil, newUsageError("Sandbox %s has no baseline of %s. Name the local directory that sbx upload sent from this machine", sb.ID(), path)
	} else if err != nil {
		return nil, err
	}
	remote, err := resolvePath(ctx, sb, string(dir.record.RemotePath))
	if err == nil {
		dir.changes, err = dir.record.Baseline.GetChanges(ctx, sb, remote)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the changes in %s: %w", dir.record.RemotePath, err)
	}
	return dir, nil
}

func (a *app) printDiff(ctx context.Context) error {
	dir, err := a.openUploadedDir(ctx)
	if err != nil {
		return err
	}
	defer dir.changes.Close()
	doc := a.newChangesDocument(dir.changes)
	if a.hasFlag(flagNameStatus) {
		return a.printResult(doc, doc.formatFiles())
	}
	if err := a.writePatch(dir.changes, dir.path, doc); err != nil {
		return err
	}
	return a.printResult(doc, "")
}

func (a *app) applyChanges(ctx context.Context) error {
	dir, err := a.openUploadedDir(ctx)
	if err != nil {
		return err
	}
	defer dir.changes.Close()
	doc := a.newChangesDocument(dir.changes)
	if err := applyToDir(ctx, dir.changes, dir.path, doc); errors.Is(err, changeset.ErrConflict) {
		return fmt.Errorf("%w; to merge them, stage your edits and pipe sbx diff to git apply --3way", err)
	} else if err != nil {
		return err
	}
	if len(doc.Files) > 0 {
		if dir.record.Baseline, err = dir.changes.GetUpdatedBaseline(); err == nil {
			err = dir.file.writeRecord(ctx, dir.record)
		}
		if err != nil {
			a.printWarning("cannot update the baseline, so diff still shows these changes: %s", formatError(err))
		}
	}
	return a.printResult(doc, doc.formatFiles())
}

func applyToDir(ctx context.Context, changes *changeset.Changes, dir string, doc *changesDocument) error {
	if err := ctx.Err(); err != nil { // the last chance: an apply that has started must finish
		return err
	}
	if err := changes.ApplyTo(dir); err != nil {
		return newUsageError("cannot apply the changes to %s: %w", dir, err)
	}
	doc.Applied = new(true)
	return nil
}

// writePatch writes to stdout or, under --json, to doc.
func (a *app) writePatch(changes *changeset.Changes, dir string, doc *changesDocument) error {
	changes.PatchPrefix, _ = findWorkTreePath(dir) // git apply silently skips other paths in a subdirectory
	stream := &outputStream{live: a.stdout}
	if a.json {
		stream.live = nil
	} else if terminal.IsTerminal(os.Stdout) { // an escape sequence could hide lines from the reviewer
		stream.live = &escapingWriter{output: a.stdout}
	}
	buffered := bufio.NewWriterSize(stream, 64<<10)
	if err := cmp.Or(changes.WritePatch(buffered), buffered.Flush()); err != nil {
		return cmp.Or(stream.writeErr, fmt.Errorf("cannot write the patch: %w", err))
	}
	if stream.overflow {
		return fmt.Errorf("the patch exceeds %d MiB, the limit of --json; without --json there is no limit", maxBufferedBytes>>20)
	}
	if !utf8.Valid(stream.buffer) {
		a.printWarning("patch is omitted, because JSON would alter its bytes that are not UTF-8; run without --json for it")
		return nil
	}
	doc.Patch = new(largeString(stream.buffer))
	return nil
}

// An escapingWriter escapes control characters other than newline and tab.
type escapingWriter struct {
	output  io.Writer
	partial []byte // the start of a character that the next Write completes
}

func (w *escapingWriter) Write(data []byte) (int, error) {
	text := append(w.partial, data...)
	var escaped []byte
	for utf8.FullRune(text) {
		r, size := utf8.DecodeRune(text)
		if r == '\n' || r == '\t' || ' ' <= r && r <= '~' {
			escaped = append(escaped, text[0])
		} else {
			escaped = append(escaped, escapeControls(string(r))...)
		}
		text = text[size:]
	}
	w.partial = text
	_, err := w.output.Write(escaped)
	return len(data), err
}
