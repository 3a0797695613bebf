package dockerfile

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"unicode/utf8"
)

var notSlug = regexp.MustCompile(`[^a-z0-9_]+`)

// computeTemplateName implements the format in the package comment.
func computeTemplateName(base, text string, context Files) string {
	slug := strings.Trim(notSlug.ReplaceAllString(strings.ToLower(base), "-"), "-")
	hash := sha256.New()
	hash.Write(replaceInvalidUTF8(text))
	for _, f := range context {
		kind, detail := "file", fmt.Sprintf("%x", f.sum)
		switch {
		case f.Mode.IsDir():
			kind, detail = "dir", ""
		case f.Mode&fs.ModeSymlink != 0:
			kind, detail = "link", f.Link
		case f.Mode&0o100 != 0:
			kind = "exec"
		}
		fmt.Fprintf(hash, "\x00%s\x00%s\x00%s", kind, f.Path, detail)
	}
	return fmt.Sprintf("sbx-%s-%x", cmp.Or(slug, "base"), hash.Sum(nil)[:4])
}

// TruncateName returns Name for a platform that allows at most limit bytes.
// A longer one loses the end of its slug and keeps its hash.
func (b *Build) TruncateName(limit int) string {
	if len(b.Name) <= limit {
		return b.Name
	}
	hash := b.Name[strings.LastIndex(b.Name, "-"):]
	return b.Name[:limit-len(hash)] + hash
}

// replaceInvalidUTF8 writes one U+FFFD for each invalid byte or incomplete sequence, as
// Node does. strings.ToValidUTF8 writes one for an entire run, which hashes differently.
func replaceInvalidUTF8(text string) []byte {
	var out []byte
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		for r == utf8.RuneError && size < len(text) && !utf8.FullRuneInString(text[:size+1]) {
			size++
		}
		out, text = utf8.AppendRune(out, r), text[size:]
	}
	return out
}
