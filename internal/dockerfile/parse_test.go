package dockerfile

import (
	"errors"
	"os/exec"
	"reflect"
	"strings"
	"testing"
)

func parseLastInstruction(t *testing.T, text string) Instruction {
	t.Helper()
	b := mustLoad(t, text, nil)
	in := b.Instructions[len(b.Instructions)-1]
	in.lastLine = 0
	return in
}

func TestLoadParsesInstructions(t *testing.T) {
	for text, expected := range map[string]Instruction{
		"FROM a\n  run a \\ \t\n# c\n\n b\\\nc\\": {Line: 2, Name: "RUN", Text: "a  bc"},
		"FROM a\nRUN a\\\\\nRUN b # c":            {Line: 3, Name: "RUN", Text: "b # c"},
		"#Escape = `\nFROM a\nRUN c:\\ `\n d\\":   {Line: 3, Name: "RUN", Text: `c:\  d\`},
		"\n# escape=`\nFROM a\nRUN a`":            {Line: 4, Name: "RUN", Text: "a`"},
		"FROM a\nCMD [\"a b\", \"<<c\"]":          {Line: 2, Name: "CMD", Text: `["a b", "<<c"]`, Exec: []string{"a b", "<<c"}},
		"FROM a\nCMD []":                          {Line: 2, Name: "CMD", Text: "[]", Exec: []string{}},
		"FROM a\nRUN x # <<A isn't":               {Line: 2, Name: "RUN", Text: "x # <<A isn't"},
		"FROM a\nRUN [ -f x ]":                    {Line: 2, Name: "RUN", Text: "[ -f x ]"},
		"FROM a\nRUN x '<<A' <<<B $((1 << 2))":    {Line: 2, Name: "RUN", Text: "x '<<A' <<<B $((1 << 2))"},
		"FROM a\nRUN --a=\"b c\" --d -- --e": {Line: 2, Name: "RUN", Text: "--e",
			Flags: []Flag{{"a", newLiteral("b c")}, {"d", Word{}}}},
		"FROM a\nRUN a <<A 3<<-'B'\nFROM x \\\n\n# c\nA\n\tb\n\tB": {Line: 2, Name: "RUN", Text: "a <<A 3<<-'B'",
			Heredocs: []Heredoc{{"A", "FROM x \\\n\n# c\n", true}, {"B", "b\n", false}}},
		"FROM a\nONBUILD COPY none << A /\nFROM x\nA": {Line: 2, Name: "ONBUILD", Text: "COPY none << A /",
			Heredocs: []Heredoc{{"A", "FROM x\n", true}}},
	} {
		if got := parseLastInstruction(t, text); !reflect.DeepEqual(got, expected) {
			t.Errorf("%q:\n got %+v\nexpected %+v", text, got, expected)
		}
	}
}

func TestGetScriptIncludesHeredocs(t *testing.T) {
	for text, expected := range map[string]string{
		"RUN a && b":                     "a && b",
		"RUN <<E\na\nb\nE":               "a\nb\n",
		"RUN << 'E'\na\nE":               "a\n",
		"RUN cat <<-A <<B >f\n\ta\nA\nB": "cat <<-A <<B >f\na\nA\nB",
	} {
		if got := parseLastInstruction(t, "FROM a\n"+text).GetScript(); got != expected {
			t.Errorf("%q gives %q, expected %q", text, got, expected)
		}
	}
}

func TestInsertAfterFromPreservesOtherLines(t *testing.T) {
	for text, expected := range map[string]string{
		"FROM a":                                 "FROM a\nFIRST\n",
		"FROM \\\n a \\":                         "FROM  a\nFIRST\n",
		"ARG A\nFROM \\\n a\nRUN <<E\nx \\\nE\n": "ARG A\nFROM \\\n a\nFIRST\nRUN <<E\nx \\\nE\n",
		"FROM a\nRUN b \\\n c \\\n\n# d\n":       "FROM a\nFIRST\nRUN b \\\n c \\\n\n# d\n",
	} {
		if got := mustLoad(t, text, nil).InsertAfterFrom("FIRST"); got != expected {
			t.Errorf("%q gives %q, expected %q", text, got, expected)
		}
	}
}

func TestLoadExpandsVariables(t *testing.T) {
	const head = "ARG G=global H=hidden\nFROM a\nARG G EMPTY= UNSET TARGETARCH\nENV P=/a/b.tar.gz\n"
	for line, expected := range map[string]string{
		`ENV Q="a b"`:                           "a b",
		`ENV Q a  "b" c=d`:                      "a  b c=d",
		`ENV Q=a\ b'$P\'"\$\n\"'"`:              `a b$P\$\n"'`,
		`ENV P=new Q=$P`:                        "/a/b.tar.gz",
		`ARG A=1 Q=$A`:                          "1",
		`ENV Q=$G,$UNSET,${TARGETARCH},$`:       "global,,amd64,$",
		`ENV Q=${EMPTY-a},${EMPTY:-b}`:          ",b",
		`ENV Q=${EMPTY+a},${EMPTY:+b}`:          "a,",
		`ENV Q=${UNSET:-${G:?no}}`:              "global",
		`ENV Q=${P#*/},${P##*/},${P#x}`:         "a/b.tar.gz,b.tar.gz,/a/b.tar.gz",
		`ENV Q=${P%.*},${P%%.*}`:                "/a/b.tar,/a/b",
		`ENV Q=${P/a/X},${P//a/X},${P//\/?/$G}`: "/X/b.tar.gz,/X/b.tXr.gz,globalglobal.tar.gz",
	} {
		in := parseLastInstruction(t, head+line)
		if got := in.Vars[len(in.Vars)-1]; got != (Var{"Q", newLiteral(expected)}) || in.Unexpanded != "" {
			t.Errorf("%s gives %+v %s, expected %q", line, got, in.Unexpanded, expected)
		}
	}
	if got := parseLastInstruction(t, head+"WORKDIR /$H").Arg; !got.Inherits || got.Text != "/" {
		t.Errorf("an ARG from before FROM is visible without being declared again: %+v", got)
	}
	if b := mustLoad(t, "ARG V=20\nFROM node:${V} as x", nil); b.Base != "node:${V}" || b.Image != "node:20" {
		t.Errorf("got Base %q and Image %q", b.Base, b.Image)
	}
}

func TestInheritedVariableExpandsInShell(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip(err)
	}
	for lines, expected := range map[string]string{
		"ENV X=/a:$X\nENV Q=/b:${X}y":        "/b:/a:imagey",
		"ENV Q='$(id) `id` \"\\'$X":          "$(id) `id` \"\\image",
		`ENV Q=${X:-a},${Y:-"b c"},${X:+$X}`: "image,b c,image",
		"ENV Y=a$X\nENV Q=${Y:-b}":           "aimage",
	} {
		value := parseLastInstruction(t, "FROM a\n"+lines).Vars[0].Value
		cmd := exec.Command("sh", "-c", `printf %s "`+value.Shell+`"`)
		cmd.Env = []string{"X=image"}
		if got, err := cmd.Output(); err != nil || string(got) != expected || !value.Inherits {
			t.Errorf("%q: %+v gives %q, %v; expected %q", lines, value, got, err, expected)
		}
	}
}

func TestLoadRecordsExpansionErrors(t *testing.T) {
	for lines, expected := range map[string]string{
		`ENV A='b`:                "closing '",
		`WORKDIR "/a`:             `closing "`,
		`USER ${A`:                "bad substitution",
		`ENV A=${PATH#/bin}`:      "base image",
		"ARG A\nENV B=${A:?need}": "A is not set",
		"COPY <<E /x\n$HOME\nE":   "write <<'E'",

		"ENV A=" + strings.Repeat("${A:-", 1e5): "nested too deeply",
	} {
		if got := parseLastInstruction(t, "FROM a\n"+lines).Unexpanded; !strings.Contains(got, expected) {
			t.Errorf("%.40q: Unexpanded is %q, expected %q", lines, got, expected)
		}
	}
}

// FuzzRead checks that an error has a valid line number, that the text sent to
// platforms reads as the saved file does, and that no ignored or external file is included.
func FuzzRead(f *testing.F) {
	f.Add("ARG V=1\r\nFROM a:$V\r\nENV A=\"b \\\n c\" B=${V:+x}${V%1}\nCOPY a d* /x/\n")
	f.Add("# escape=`\nFROM a\nADD [\"d/../a\", \"/\"]\nCOPY <<-E /x\n\t$A\n\tE\nRUN --mount=src=d x")
	f.Add("FROM a\nADD x* \\\n /\nCOPY y* / \\")
	f.Add("FROM a\nCOPY . out d/l ../secret /\nFROM b")
	dir := f.TempDir()
	fileTree{"secret": "private", "app/a": "a", "app/d/b": "b", "app/d/l": "-> ../key", "app/out": "-> ..",
		"app/key": "private", "app/.dockerignore": "key"}.write(f, dir)
	read := func(text string) (*Build, error) {
		b, context := &Build{Path: "Dockerfile"}, &contextDir{dockerfile: dir + "/app/Dockerfile"}
		defer context.close()
		return b, b.read(text, context)
	}
	f.Fuzz(func(t *testing.T, text string) {
		b, err := read(text)
		if e := (*Error)(nil); err != nil {
			if !errors.As(err, &e) || e.Line < 0 || e.Line > strings.Count(b.Text, "\n")+1 {
				t.Fatalf("got %#v", err)
			}
			return
		}
		again, err := read(b.Text)
		if err != nil || len(again.Instructions) != len(b.Instructions) {
			t.Fatalf("Text reads as %+v, %v; the file as %+v", again, err, b)
		}
		for i, in := range b.Instructions {
			if other := again.Instructions[i]; other.Line != in.Line || other.GetScript() != in.GetScript() {
				t.Fatalf("Text has %+v where the file has %+v", other, in)
			}
		}
		more, err := read(b.InsertAfterFrom("USER added"))
		if err != nil || len(more.Instructions) != len(b.Instructions)+1 {
			t.Fatalf("with one more instruction it reads as %+v, %v", more, err)
		}
		for _, file := range b.Context {
			if readContent(t, file) == "private" {
				t.Fatalf("the context includes %s", file.Path)
			}
		}
	})
}

// FuzzExpand checks that any text survives each way of quoting it.
func FuzzExpand(f *testing.F) {
	f.Add(`a "b" $c ${d:-e} \f 你`)
	f.Fuzz(func(t *testing.T, text string) {
		doubled := strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`).Replace(text)
		for _, quoted := range []string{
			`'` + strings.ReplaceAll(text, `'`, `'\''`) + `'`,
			`"` + doubled + `"`,
			`${UNSET:-"` + doubled + `"}`,
		} {
			if got, err := (&scope{escape: '\\'}).expand(quoted); err != nil || got != newLiteral(text) {
				t.Fatalf("%q expands to %+v, %v", quoted, got, err)
			}
		}
	})
}
