package dockerfile

import (
	"maps"
	"path/filepath"
	"strings"
	"testing"
)

func readContent(t testing.TB, f File) string {
	t.Helper()
	var text strings.Builder
	_, err := f.WriteTo(&text)
	requireNoError(t, err)
	return text.String()
}

// formatFiles shows directories as "name/" and symlinks as "name@".
func formatFiles(files Files) string {
	var names []string
	for _, f := range files {
		switch {
		case f.Mode.IsDir():
			f.Path += "/"
		case f.Link != "":
			f.Path += "@"
		}
		names = append(names, f.Path)
	}
	return strings.Join(names, " ")
}

func newProjectTree() fileTree {
	return fileTree{
		"a.txt": "a", ".b.txt": "b", "my file": "c", "src/x.go": "x", "src/empty/": "", "src/up": "-> ../../secret",
		"link": "-> a.txt", "lib": "-> src/empty", "pkg/cur": "-> v1", "pkg/v1/f": "f", "out": "-> ..", "dangling": "-> none",
		".env": "key", "env": "-> .env", "app/[id]/page": "p", ".dockerignore": ".env",
	}
}

func TestLoadIncludesOnlyNamedSources(t *testing.T) {
	for lines, expected := range map[string]string{
		"COPY a.txt ./src/x.go ./":             "a.txt src/x.go",
		"COPY *.txt /t/":                       ".b.txt a.txt",
		"COPY a.txt yarn.lock* .en? ./":        "a.txt",
		"ADD /a.txt src/../a.txt /x/":          "a.txt",
		`COPY --chown=u ["my file", "/x"]`:     "my file",
		"COPY src/ /src":                       "src/ src/empty/ src/up@ src/x.go",
		"COPY out/s* /":                        "",
		"COPY */*.go /":                        "src/x.go",
		"COPY app/[[]id] /":                    "app/[id]/ app/[id]/page",
		"COPY link lib /":                      "lib/ link",
		"COPY pkg /a\nCOPY pkg/cur/f /b":       "pkg/ pkg/cur/ pkg/cur/f pkg/v1/ pkg/v1/f",
		"ARG F=a\nCOPY ${F}.txt /":             "a.txt",
		"COPY --parents ./pkg/**/f /":          "pkg/v1/f",
		"COPY --parents pkg/./**/v1/f /":       "pkg/v1/f",
		"COPY --from=nginx /etc/nginx /":       "",
		"ADD https://example.invalid/a /":      "",
		"RUN --mount=source=a.txt,target=/a x": "a.txt",
		"RUN --mount=type=cache,target=/a x":   "",
		"RUN --mount=from=nginx,target=/a x":   "",
	} {
		b, err := loadFromTree(t, "FROM a\n"+lines, newProjectTree())
		if err != nil {
			t.Errorf("%q: %v", lines, err)
		} else if got := formatFiles(b.Context); got != expected {
			t.Errorf("%q: got context %q, expected %q", lines, got, expected)
		}
	}
}

func TestLoadRejectsInvalidSources(t *testing.T) {
	for line, expected := range map[string]string{
		"COPY a.txt none /":             `source "none": not found`,
		"COPY [ /":                      "syntax error in pattern",
		"COPY dangling /":               "not found",
		"COPY /etc/passwd /":            "not found",
		"COPY ../secret /":              "outside",
		"COPY /src/../../secret /":      "outside",
		"COPY src/up /":                 "outside",
		"COPY src/u* /":                 "outside",
		"COPY out/secret /":             "outside",
		"RUN --mount=src=../secret x":   "outside",
		"RUN --mount=src=$X,target=/ x": "cannot be resolved",
		"COPY .env /":                   "excluded by .dockerignore",
		"COPY env /":                    "excluded by .dockerignore",
		"COPY $UNSET /":                 "needs a variable",
		`COPY "my file" /`:              `["a b", "/dest/"]`,
	} {
		t.Run(line, func(t *testing.T) {
			_, err := loadFromTree(t, "FROM a\n"+line, newProjectTree())
			assertError(t, err, 2, expected)
		})
	}
}

func TestLoadDescribesEachSourceType(t *testing.T) {
	b := mustLoad(t, "FROM a\nARG V=1\nADD link pkg/v1 https://example.invalid/$V <<A <<'B' /to/$V/\n'$V'\nA\n$V\nB", newProjectTree())
	in := b.Instructions[2]
	if in.Arg.Text != "/to/1/" || len(in.Sources) != 5 {
		t.Fatalf("got %+v", in)
	}
	if s := in.Sources[0]; s.Path != "link" || s.Dir || s.Unpack || readContent(t, s.Files[0]) != "a" {
		t.Errorf("link: %+v", s)
	}
	if s := in.Sources[1]; !s.Dir || formatFiles(s.Files) != "pkg/v1/ pkg/v1/f" {
		t.Errorf("directory: %+v", s)
	}
	if s := in.Sources[2]; s.URL != "https://example.invalid/1" {
		t.Errorf("URL: %+v", s)
	}
	for i, expected := range []string{"'1'\n", "$V\n"} {
		if s := in.Sources[3+i]; readContent(t, s.Files[0]) != expected {
			t.Errorf("here-document %+v, expected %q", s, expected)
		}
	}
	if got := formatFiles(b.Context); got != "link pkg/v1/ pkg/v1/f" {
		t.Errorf("the context is %s", got)
	}
}

func TestLoadResolvesSymlinkedWorkingDirectory(t *testing.T) {
	dir := t.TempDir()
	fileTree{"real/Dockerfile": "FROM a\nCOPY f /", "real/f": "right", "real/sub/": "", "f": "wrong", "link": "-> real/sub"}.write(t, dir)
	t.Chdir(filepath.Join(dir, "link"))
	b, err := Load("../Dockerfile")
	requireNoError(t, err)
	if got := readContent(t, b.Context[0]); got != "right" {
		t.Errorf("copied %q", got)
	}
}

func TestLoadAppliesIgnoreFile(t *testing.T) {
	files := fileTree{"d/a.md": "", "d/b.go": "", "d/e/c.md": "", "d/e/f.go": ""}
	for rules, expected := range map[string]string{
		"*.md\n#d\n\n":                     "d/ d/a.md d/b.go d/e/ d/e/c.md d/e/f.go",
		"*/*.md":                           "d/ d/b.go d/e/ d/e/c.md d/e/f.go",
		"**/*.md":                          "d/ d/b.go d/e/ d/e/f.go",
		"**.md":                            "d/ d/b.go d/e/ d/e/f.go",
		"\uFEFF/d/e/\r\n ./d/[a-b].?o\r\n": "d/ d/a.md",
		"*\n!d/e/c.md":                     "d/ d/e/ d/e/c.md",
		"d\n! **/*.go\nd/e":                "d/ d/b.go",
		"!d/a.md\nd/**":                    "d/",
	} {
		files[".dockerignore"] = rules
		if got := formatFiles(mustLoad(t, "FROM a\nCOPY d /", files).Context); got != expected {
			t.Errorf("%q leaves %q, expected %q", rules, got, expected)
		}
	}
	own := maps.Clone(files)
	maps.Copy(own, fileTree{".dockerignore": "d/a.md", "Dockerfile.dockerignore": "*\n!d/a.md"})
	if got := formatFiles(mustLoad(t, "FROM a\nCOPY . /", own).Context); got != "d/ d/a.md" {
		t.Errorf("the Dockerfile's own ignore file leaves %q", got)
	}
}

func TestLoadRejectsInvalidIgnoreFile(t *testing.T) {
	for rules, expected := range map[string]string{
		"a\n[":          ".dockerignore line 2",
		"!":             ".dockerignore line 1",
		"\xff\xfea\x00": "UTF-16",
		"-> none":       ".dockerignore cannot be read",
	} {
		_, err := loadFromTree(t, "FROM a\nCOPY . /", fileTree{".dockerignore": rules})
		assertError(t, err, 2, expected)
	}
}
