package envfile

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type vars = map[string]string

func mustRead(t *testing.T, text string) vars {
	t.Helper()
	got, _, err := Read(strings.NewReader(text))
	if err != nil {
		t.Fatalf("Read(%q): %v", text, err)
	}
	return got
}

var grammarCases = map[string]vars{
	"A=1\n\n# B=2\nC = 3 ":            {"A": "1", "C": "3"},
	"export\tA=1\nexport=2":           {"A": "1", "export": "2"},
	"A=1\nA=2":                        {"A": "2"},
	"A\n1A=x\nA B=x\n=x\nOK=":         {"OK": ""},
	"A=b=c==":                         {"A": "b=c=="},
	"A=a#b\nB=a #b\nC= #b\nD=#b":      {"A": "a#b", "B": "a", "C": "", "D": "#b"},
	`A="a # b" # "note"`:              {"A": "a # b"},
	`A="a"b"`:                         {"A": `a"b`},
	`A='$B\n'`:                        {"A": `$B\n`},
	"A=\"C:\\dir\\\"\nB=2\"":          {"A": `C:\dir\`, "B": `2"`},
	"A=\"one\n  B=two\n\" # end\nC=3": {"A": "one\n  B=two\n", "C": "3"},
	"A=\"\nkey\n\"":                   {"A": "\nkey\n"},
	"A=\"open # note\nB=\"2\"":        {"A": `"open`, "B": "2"},
	"A=1\n\ufeffB=2":                  {"A": "1", "B": "2"},
	"# caf\xe9\nA=1":                  {"A": "1"},
}

func TestReadAcceptsAnyLineEndingAndBOM(t *testing.T) {
	for text, expected := range grammarCases {
		for _, saved := range []string{
			text,
			text + "\n\n",
			bom + text,
			strings.ReplaceAll(text+"\n", "\n", "\r\n"),
			strings.ReplaceAll(text, "\n", "\r"),
		} {
			if got := mustRead(t, saved); !maps.Equal(got, expected) {
				t.Errorf("Read(%q) = %q, expected %q", saved, got, expected)
			}
		}
	}
}

func TestReadReportsSkippedLines(t *testing.T) {
	const text = bom + "# comment\r\n\r\nA=\"1\r\nB: 2\"\r\nC: 3\r\n  # D=4\r\n=5\r\nset E=6"
	_, got, err := Read(strings.NewReader(text))
	if expected := []int{5, 7, 8}; err != nil || !slices.Equal(got, expected) {
		t.Errorf("got %v, %v, expected %v", got, err, expected)
	}
}

func TestReadRejectsBinaryAndOversizedFiles(t *testing.T) {
	for text, expected := range map[string]string{
		"\xff\xfeA\x00=\x001\x00":      "UTF-16",
		"\x00A\x00=\x001":              "UTF-16",
		strings.Repeat("#", maxSize+1): "1 MiB",
	} {
		if _, _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Read(%.20q) fails with %v, expected an error containing %s", text, err, expected)
		}
	}
}

func TestReadMatchesPublicCorpus(t *testing.T) {
	const dir = "../../../../shared/data/dotenv"
	index, err := os.ReadFile(filepath.Join(dir, "answers.json"))
	if err != nil {
		t.Skip(err)
	}
	var answers map[string]struct{ Values vars }
	if err := json.Unmarshal(index, &answers); err != nil || len(answers) == 0 {
		t.Fatalf("%d answers: %v", len(answers), err)
	}
	for name, answer := range answers {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		if got := mustRead(t, string(text)); !maps.Equal(got, answer.Values) {
			t.Errorf("%s: got %q, expected %q", name, got, answer.Values)
		}
	}
}

// FuzzRead checks that what is read can be set in an environment, and that
// quoting a value and reading it again gives the same value.
func FuzzRead(f *testing.F) {
	for text := range grammarCases {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, _, _ := Read(strings.NewReader(text))
		for name, value := range got {
			if name == "" || strings.ContainsAny(name, "= \x00") || strings.ContainsAny(value, "\r\x00") {
				t.Fatalf("read %q=%q", name, value)
			}
			if strings.Contains(value, "'") || strings.HasSuffix(value, `\`) {
				continue
			}
			again := mustRead(t, "export "+name+" = '"+value+"' # note\r\n")
			if !maps.Equal(again, vars{name: value}) {
				t.Fatalf("%q=%q came back as %q", name, value, again)
			}
		}
	})
}
