package changeset

import (
	"bufio"
	"cmp"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
)

const (
	contextLineCount = 3
	// A file over these limits gets a binary patch, which takes constant memory.
	maxTextSize  = 64 << 20
	maxLineCount = 4 << 20

	absentBlobID = "0000000000000000000000000000000000000000"
)

// WritePatch writes Files in the format of "git diff --binary", which "git apply"
// accepts. Without changes it writes nothing. See also [Changes].PatchPrefix.
//
// A file gets a binary patch if it contains a NUL byte, or exceeds 64 MiB or 4 million lines.
// So does one whose old contents GetChanges found neither in the recorded directory nor,
// with the host's git, in that directory's repository.
func (c *Changes) WritePatch(w io.Writer) error {
	edits, err := c.selectEdits()
	p := patchWriter{Writer: bufio.NewWriter(w)}
	for i := 0; i < len(edits) && err == nil; i++ {
		err = p.writeEdit(path.Join(c.PatchPrefix, edits[i].path), edits[i])
	}
	if err == nil {
		err = p.Flush()
	}
	return wrapError("write patch", err)
}

// A patchWriter relies on bufio to keep a write error until Flush.
type patchWriter struct {
	*bufio.Writer
	compressor *zlib.Writer
}

func (p *patchWriter) writeEdit(name string, e *edit) error {
	if e.getKind() == Modified && e.old.Mode.isFile() != e.new.Mode.isFile() { // git cannot modify a type
		return cmp.Or(p.writeFileDiff(name, e.old, version{}), p.writeFileDiff(name, version{}, e.new))
	}
	return p.writeFileDiff(name, e.old, e.new)
}

func (p *patchWriter) writeFileDiff(name string, old, new version) error {
	oldLabel, newLabel, modeSuffix := quotePath("a/"+name), quotePath("b/"+name), ""
	fmt.Fprintf(p, "diff --git %s %s\n", oldLabel, newLabel)
	switch {
	case old.Mode == modeAbsent:
		fmt.Fprintf(p, "new file mode %s\n", new.Mode)
		oldLabel = "/dev/null"
	case new.Mode == modeAbsent:
		fmt.Fprintf(p, "deleted file mode %s\n", old.Mode)
		newLabel = "/dev/null"
	case old.Mode != new.Mode:
		fmt.Fprintf(p, "old mode %s\nnew mode %s\n", old.Mode, new.Mode)
	default:
		modeSuffix = " " + string(new.Mode)
	}
	if old.SHA256 == new.SHA256 {
		return nil
	}
	oldLines, isOldText, oldErr := readLines(old)
	newLines, isNewText, newErr := readLines(new)
	if err := cmp.Or(oldErr, newErr); err != nil {
		return err
	}
	oldID, newID := cmp.Or(old.BlobID, absentBlobID), cmp.Or(new.BlobID, absentBlobID)
	if !isOldText || !isNewText {
		fmt.Fprintf(p, "index %s..%s%s\nGIT binary patch\n", oldID, newID, modeSuffix)
		if err := p.writeLiteral(new); err != nil || !old.hasContents() {
			return err
		}
		return p.writeLiteral(old) // for git apply --reverse
	}
	fmt.Fprintf(p, "index %.12s..%.12s%s\n", oldID, newID, modeSuffix)
	if len(oldLines)+len(newLines) > 0 {
		fmt.Fprintf(p, "--- %s\n+++ %s\n", terminateLabel(oldLabel), terminateLabel(newLabel))
		p.writeHunks(oldLines, newLines)
	}
	return nil
}

// quotePath quotes a path as git does, if it contains anything but printable ASCII.
func quotePath(name string) string {
	var escaped []byte
	for _, b := range []byte(name) {
		if index := strings.IndexByte("\a\b\t\n\v\f\r\"\\", b); index >= 0 {
			escaped = append(escaped, '\\', `abtnvfr"\`[index])
		} else if b < ' ' || b > '~' {
			escaped = fmt.Appendf(escaped, `\%03o`, b)
		} else {
			escaped = append(escaped, b)
		}
	}
	if len(escaped) == len(name) && !strings.Contains(name, " /") { // git cannot parse that without quotes
		return name
	}
	return `"` + string(escaped) + `"`
}

// terminateLabel marks the end of a name that contains a space, where a timestamp could follow.
func terminateLabel(label string) string {
	if strings.Contains(label, " ") {
		return label + "\t"
	}
	return label
}

// readLines returns the lines of v with their line endings, if it is text.
func readLines(v version) (lines []string, isText bool, err error) {
	if !v.hasContents() || v.Size > maxTextSize {
		return nil, false, nil
	}
	var contents strings.Builder
	contents.Grow(int(v.Size))
	if err := v.copyContents(&contents); err != nil {
		return nil, false, err
	}
	text := contents.String()
	newlineCount := strings.Count(text, "\n")
	if newlineCount > maxLineCount || strings.Contains(text, "\x00") {
		return nil, false, nil
	}
	return slices.AppendSeq(make([]string, 0, newlineCount+1), strings.Lines(text)), true, nil
}

// A replacement replaces the old lines from start up to end with the new ones.
type replacement struct{ start, end lineMatch }

func (p *patchWriter) writeHunks(oldLines, newLines []string) {
	var hunk []replacement
	var start lineMatch
	for _, end := range append(matchLines(oldLines, newLines), lineMatch{int32(len(oldLines)), int32(len(newLines))}) {
		if end != start {
			if len(hunk) > 0 && start.old-hunk[len(hunk)-1].end.old > 2*contextLineCount {
				p.writeHunk(hunk, oldLines, newLines)
				hunk = hunk[:0]
			}
			hunk = append(hunk, replacement{start, end})
		}
		start = lineMatch{end.old + 1, end.new + 1}
	}
	p.writeHunk(hunk, oldLines, newLines)
}

func (p *patchWriter) writeHunk(hunk []replacement, oldLines, newLines []string) {
	if len(hunk) == 0 {
		return
	}
	start, end := hunk[0].start, hunk[len(hunk)-1].end
	leading, trailing := min(contextLineCount, start.old), min(contextLineCount, int32(len(oldLines))-end.old)
	fmt.Fprintf(p, "@@ -%s +%s @@\n", formatRange(start.old-leading, end.old+trailing), formatRange(start.new-leading, end.new+trailing))
	contextStart := start.old - leading
	for _, r := range hunk {
		p.writeLines(' ', oldLines[contextStart:r.start.old])
		p.writeLines('-', oldLines[r.start.old:r.end.old])
		p.writeLines('+', newLines[r.start.new:r.end.new])
		contextStart = r.end.old
	}
	p.writeLines(' ', oldLines[end.old:end.old+trailing])
}

func formatRange(start, end int32) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(end)
	}
	return fmt.Sprintf("%d,%d", start+1, end-start)
}

func (p *patchWriter) writeLines(marker byte, lines []string) {
	for _, line := range lines {
		p.WriteByte(marker)
		p.WriteString(line)
		if !strings.HasSuffix(line, "\n") {
			p.WriteString("\n\\ No newline at end of file\n")
		}
	}
}

// writeLiteral writes one hunk of a binary patch: all of v, compressed, in git's base 85.
func (p *patchWriter) writeLiteral(v version) error {
	fmt.Fprintf(p, "literal %d\n", v.Size)
	encoder := &base85Writer{dst: p.Writer}
	if p.compressor == nil {
		p.compressor = zlib.NewWriter(nil)
	}
	p.compressor.Reset(encoder)
	if err := cmp.Or(v.copyContents(p.compressor), p.compressor.Close(), encoder.flushLine()); err != nil {
		return err
	}
	return p.WriteByte('\n')
}

const (
	base85Alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
	base85LineSize = 52 // in bytes before encoding
)

// A base85Writer writes lines that start with their byte count, as a letter.
type base85Writer struct {
	dst     *bufio.Writer
	pending [base85LineSize]byte
	size    int
}

func (w *base85Writer) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		copied := copy(w.pending[w.size:], data[written:])
		written += copied
		if w.size += copied; w.size == base85LineSize {
			err = w.flushLine()
		}
	}
	return written, err
}

func (w *base85Writer) flushLine() error {
	if w.size == 0 {
		return nil
	}
	clear(w.pending[w.size:])
	line := append(w.dst.AvailableBuffer(), base85Alphabet[9+w.size]) // A to Z, then a to z
	for offset := 0; offset < w.size; offset += 4 {
		var digits [5]byte
		for i, value := 4, binary.BigEndian.Uint32(w.pending[offset:]); i >= 0; i, value = i-1, value/85 {
			digits[i] = base85Alphabet[value%85]
		}
		line = append(line, digits[:]...)
	}
	w.size = 0
	_, err := w.dst.Write(append(line, '\n'))
	return err
}
