package dockerfile

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/fake/cloud"
)

// A fileTree maps paths to contents. A path that ends in "/" is a directory and one
// that ends in "*" is executable; content that starts with "-> " creates a symlink.
type fileTree map[string]string

func (tr fileTree) write(t testing.TB, dir string) {
	t.Helper()
	for name, content := range tr {
		name, executable := strings.CutSuffix(name, "*")
		path := filepath.Join(dir, name)
		requireNoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			if err := os.Symlink(target, path); err != nil {
				t.Skip(err)
			}
			continue
		}
		if strings.HasSuffix(name, "/") {
			requireNoError(t, os.MkdirAll(path, 0o755))
		} else {
			requireNoError(t, os.WriteFile(path, []byte(content), 0o644))
		}
		if executable || strings.HasSuffix(name, "/") {
			requireNoError(t, os.Chmod(path, 0o755))
		} else {
			requireNoError(t, os.Chmod(path, 0o644))
		}
	}
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// loadFromTree loads text as a Dockerfile beside files, in a directory whose parent contains the file "secret".
func loadFromTree(t testing.TB, text string, files fileTree) (*Build, error) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "app")
	fileTree{"Dockerfile": text, "../secret": "outside"}.write(t, dir)
	files.write(t, dir)
	return Load(filepath.Join(dir, "Dockerfile"))
}

func mustLoad(t testing.TB, text string, files fileTree) *Build {
	t.Helper()
	b, err := loadFromTree(t, text, files)
	requireNoError(t, err)
	return b
}

func assertError(t *testing.T, err error, line int, text string) {
	t.Helper()
	var e *Error
	if !errors.As(err, &e) || !errors.Is(err, driver.ErrDockerfile) || e.Line != line || !strings.Contains(e.Message, text) {
		t.Errorf("got %#v, expected an *Error on line %d with %q", err, line, text)
	}
}

func TestLoadMatchesReferenceOnPublicDockerfiles(t *testing.T) {
	dir := cloud.GetSharedDataPath(t, "dockerfiles")
	data, err := os.ReadFile(filepath.Join(dir, "answers.json"))
	requireNoError(t, err)
	var answers map[string]struct {
		Stages, SecondFromLine  int
		BaseImage, TemplateName string
		From                    []struct{ Line int }
	}
	requireNoError(t, json.Unmarshal(data, &answers))
	if len(answers) == 0 {
		t.Fatal("no answers")
	}
	for name, expected := range answers {
		t.Run(name, func(t *testing.T) {
			b, err := Load(filepath.Join(dir, name))
			switch expected.Stages {
			case 0:
				assertError(t, err, 0, "contains no FROM instruction")
			case 1:
				requireNoError(t, err)
				if b.Base != expected.BaseImage || b.Name != expected.TemplateName {
					t.Errorf("got %s as %s, expected %s as %s", b.Base, b.Name, expected.BaseImage, expected.TemplateName)
				}
				for _, in := range b.Instructions {
					if in.Name == "FROM" && in.Line != expected.From[0].Line {
						t.Errorf("FROM on line %d, expected %d", in.Line, expected.From[0].Line)
					}
				}
			default:
				assertError(t, err, expected.SecondFromLine, "is multi-stage")
			}
		})
	}
}

func TestLoadRejectsInvalidDockerfiles(t *testing.T) {
	for _, c := range []struct {
		text     string
		line     int
		expected string
	}{
		{"", 0, "contains no FROM instruction; a valid single-stage build must start with one FROM"},
		{"FROM a:1\nRUN x \\\n y \\\n z\nFROM b:1", 5, "is multi-stage (found 2 FROM instructions: line 1 (FROM a:1), line 5 (FROM b:1)). Only"},
		{"# note \\\nFROM a:1\nFROM b:1", 3, "line 2 (FROM a:1), line 3 (FROM b:1)"},
		{"FROM a:1\nFROM --platform=x b:1 \\\n# c\n AS x", 2, "line 2 (FROM b:1)"},
		{"RUN x\nFROM a", 1, "only ARG may come before FROM"},
		{"FROM a # base", 1, "FROM: expected an image"},
		{"FROM", 1, "arguments are missing"},
		{"ARG V\nFROM $V", 2, "needs a default"},
		{"ARG V\nFROM node:$V", 2, "needs a default"},
		{"FROM a\nRUN x\n && y", 3, `line 3: unknown instruction "&&"`},
		{"FROM a\n\x1b[2J", 2, `unknown instruction "\x1b[2J"`},
		{"FROM a\nRUN <<EOF\nx\n EOF\n", 2, `no line "EOF" ends its here-document; remove the white space around it on line 4`},
		{"FROM a\nRUN echo caf\xe9", 2, "not UTF-8"},
		{"FROM a\nRUN <<E\ncaf\xe9\nE", 2, "not UTF-8"},
		{"FROM a\nENV A", 2, "has no value"},
		{"FROM a\nENV A=b c", 2, "word 2 is not NAME=value"},
		{"FROM a\nARG =x", 2, "has no name"},
		{"FROM a\nCOPY x", 2, "a source and a destination"},
		{"FROM a\nCOPY []", 2, "a source and a destination"},
		{"FROM a\nCOPY https://example.invalid/x /", 2, "use ADD"},
		{"# escape=x\nFROM a", 1, "escape character"},
		{"# escape=`\n# escape=`\nFROM a", 2, "given twice"},
		{"\xff\xfeF\x00R\x00O\x00M\x00", 1, "UTF-16"},
		{"FROM a\n\x00", 2, "binary"},
		{"FROM a\n" + strings.Repeat("#", maxTextBytes), 0, "larger than 1 MiB"},
		{"FROM a\nENV A=12345678\n" + strings.Repeat("ENV A=$A$A\n", 99), 22, "expand to more than"},
		{"FROM a\nENV A=" + strings.Repeat("x", 9000) + "\nENV B=${A//x/$A}", 3, "expand to more than"},
	} {
		_, err := loadFromTree(t, c.text, nil)
		assertError(t, err, c.line, c.expected)
	}
}

func TestLoadMissingDockerfileMatchesErrNotExist(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{dir, filepath.Join(dir, "none")} {
		_, err := Load(path)
		assertError(t, err, 0, "Dockerfile not found: "+path)
		if !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%v does not match fs.ErrNotExist", err)
		}
	}
	if _, err := loadFromTree(t, "FROM a\nCOPY none /", nil); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing source gave %v, which must not match fs.ErrNotExist", err)
	}
}

func TestRejectNamesLineAndInstruction(t *testing.T) {
	b := mustLoad(t, "FROM a\n\nhealthcheck NONE", nil)
	assertError(t, b.RejectInstruction(b.Instructions[1], "not here"), 3, `Dockerfile "`+b.Path+`" line 3: HEALTHCHECK: not here`)
}

func TestFromImageValidatesReference(t *testing.T) {
	for _, ref := range []string{"a", "localhost:5000/a/b:1.0", "[::1]:5000/a", "a@sha256:" + strings.Repeat("0", 64)} {
		b, err := FromImage(ref)
		if err != nil || b.Image != ref || b.Text != "FROM "+ref+"\n" {
			t.Errorf("FromImage(%q) = %+v, %v", ref, b, err)
		}
	}
	for _, ref := range []string{"", "a\nRUN x", "a\n", "a b", "--platform=x", "$(id)", "a\\", "a:", "https://a/b"} {
		_, err := FromImage(ref)
		assertError(t, err, 0, "not an image reference")
	}
}

func TestLoadNormalizesBOMAndLineEndings(t *testing.T) {
	const clean = "# escape=\\\nFROM a\nENV A=\"b \\\n c\"\nRUN <<EOF\necho hi\nEOF\n"
	expected := mustLoad(t, clean, nil)
	for name, text := range map[string]string{
		"BOM":  "\uFEFF" + clean,
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":   strings.ReplaceAll(clean, "\n", "\r"),
	} {
		if got := mustLoad(t, text, nil); got.Text != clean || !reflect.DeepEqual(got.Instructions, expected.Instructions) {
			t.Errorf("%s: got %+v, expected %+v", name, got, expected)
		}
	}
}
