package dockerfile

import (
	"slices"
	"testing"
)

func TestLoadRemovesCopyThatMatchesNoFile(t *testing.T) {
	files := fileTree{"a": "1", ".env": "secret", ".dockerignore": ".env"}
	for text, expected := range map[string]string{
		"FROM a\nCOPY .npmrc* /root/\nCOPY a /\n":         "FROM a\n\nCOPY a /\n",
		"FROM a\nADD .en? \\\n# c\n none/* /\nCOPY a /\n": "FROM a\n\n\n\nCOPY a /\n",
		"FROM a\nCOPY a /\nCOPY none* / \\":               "FROM a\nCOPY a /\n",
	} {
		b := mustLoad(t, text, files)
		if b.Text != expected || len(b.Instructions) != 2 || formatFiles(b.Context) != "a" || len(b.ListNotes("P")) != 1 {
			t.Errorf("%q: got %+v, expected the text %q and one note", text, b, expected)
		}
	}
}

func TestListNotesNamesEachLineWithoutEffect(t *testing.T) {
	b := mustLoad(t, `FROM a
STOPSIGNAL SIGINT
COPY .npmrc* /root/
HEALTHCHECK NONE
CMD []
CMD ["bash"]
ENTRYPOINT ["tini"]`, nil)
	expected := []string{
		"Dockerfile line 2: STOPSIGNAL has no effect on P",
		"Dockerfile line 3: COPY has no effect: no file matches its sources, or all matches are ignored",
		"Dockerfile line 6: CMD has no effect on P; start the program as a background job",
	}
	if got := b.ListNotes("P", "CMD", "HEALTHCHECK", "STOPSIGNAL"); !slices.Equal(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}
}

func TestLoadNormalizesAMD64Platform(t *testing.T) {
	for platform, expected := range map[string]string{
		"linux/x86_64": "linux/amd64", "Linux/AMD64/v1": "linux/amd64", "x86-64": "linux/amd64", "$BUILDPLATFORM": "linux/amd64",
		"linux/arm64": "linux/arm64", "linux/amd64/v3": "linux/amd64/v3", "windows/amd64": "windows/amd64",
	} {
		if got := parseLastInstruction(t, "FROM --platform="+platform+" a").Flags[0].Value.Text; got != expected {
			t.Errorf("%s: got %s, expected %s", platform, got, expected)
		}
	}
}

func TestIsCacheMountAcceptsOnlyTypeCache(t *testing.T) {
	for flag, expected := range map[string]bool{
		"--mount=type=cache,target=/c": true, `--mount="target=/c,Type=Cache"`: true,
		"--mount=type=secret,id=cache": false, "--mount=from=cache,target=/c": false, "--network=type=cache": false,
	} {
		if got := parseLastInstruction(t, "FROM a\nRUN "+flag+" true").Flags[0].IsCacheMount(); got != expected {
			t.Errorf("%s: got %v, expected %v", flag, got, expected)
		}
	}
}
