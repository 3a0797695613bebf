package dockerfile

import (
	"slices"
	"strings"
)

// InsertAfterFrom returns Text with one instruction added right after FROM.
func (b *Build) InsertAfterFrom(instruction string) string {
	lines := strings.Split(strings.TrimSuffix(b.Text, "\n"), "\n")
	from := slices.IndexFunc(b.Instructions, func(in Instruction) bool { return in.Name == "FROM" })
	if next := b.Instructions[from+1:]; len(next) > 0 {
		lines = slices.Insert(lines, next[0].Line-1, instruction)
	} else if b.unterminatedLine != "" { // its continuation would absorb the next line
		lines = append(lines[:b.Instructions[from].Line-1], b.unterminatedLine, instruction)
	} else {
		lines = append(lines, instruction)
	}
	return strings.Join(lines, "\n") + "\n"
}

// removeEmptyCopies blanks each COPY or ADD that matches no file, because only
// BuildKit accepts one. The other instructions keep their line numbers.
func (b *Build) removeEmptyCopies() {
	lines := strings.Split(b.Text, "\n")
	for i, in := range b.Instructions {
		if !in.isEmptyCopy() {
			continue
		}
		clear(lines[in.Line-1 : in.lastLine])
		b.emptyCopies = append(b.emptyCopies, in)
		if i == len(b.Instructions)-1 {
			b.unterminatedLine = ""
		}
	}
	b.Text = strings.Join(lines, "\n")
	b.Instructions = slices.DeleteFunc(b.Instructions, Instruction.isEmptyCopy)
}
