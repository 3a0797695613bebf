package e2b

import (
	"archive/tar"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/dockerfile"
)

func loadDockerfile(t *testing.T, text string, files map[string]string) *dockerfile.Build {
	return must(dockerfile.Load(writeDockerfile(t, text, files)))
}

func TestTranslateProducesBuilderSteps(t *testing.T) {
	const defaults = " USER[user] WORKDIR[/home/user]"
	for text, expected := range map[string]string{
		`ENV Q="a b" R=c`:                          "ENV[Q|a b|R|c]" + defaults,
		"ENV K v w":                                "ENV[K|v w]" + defaults,
		"ARG NONE\nARG V=1\nWORKDIR /v$V":          "ENV[V|1] WORKDIR[/v1] USER[user]",
		"USER app:app\nCOPY a .\nUSER 0":           "USER[app] COPY[a|.|root|] USER[root] WORKDIR[/home/user]",
		"COPY --link --chmod=755 --chown=1:2 a /b": "COPY[a|/b|1:2|755]" + defaults,
		"RUN --mount=type=cache,target=/c make":    "RUN[make]" + defaults,
		"COPY missing* /root/":                     defaults[1:],
		"COPY a b /d":                              "COPY[a|/d/||] COPY[b|/d/||]" + defaults,
		`RUN echo "a   b"`:                         `RUN[echo "a   b"]` + defaults,
	} {
		var got []string
		for _, s := range must(translate(loadDockerfile(t, "ARG BEFORE=1\nFROM --platform=linux/x86_64 debian\n"+text, map[string]string{"a": "", "b": ""}))).steps {
			got = append(got, s.Type+"["+strings.Join(s.Args, "|")+"]")
		}
		assertEqual(t, text, strings.Join(got, " "), "USER[root] WORKDIR[/] "+expected)
	}
}

// runRecipe runs a recipe's commands as E2B's builder does, in an image that sets IMAGE.
func runRecipe(t *testing.T, r *recipe) string {
	env, output := []string{"PATH=" + os.Getenv("PATH"), "IMAGE=base"}, ""
	for _, s := range append(r.steps, step{Type: "RUN", Args: []string{r.startCmd}}) {
		for i := 0; s.Type == "ENV" && i < len(s.Args); i += 2 {
			env = append(env, s.Args[i]+"="+os.Expand(s.Args[i+1], func(string) string { return "" }))
		}
		if s.Type == "RUN" {
			cmd := exec.CommandContext(t.Context(), "bash", "-c", "PATH=/usr/bin:/bin\n"+s.Args[0])
			cmd.Env, cmd.Dir = env, t.TempDir()
			printed, err := cmd.CombinedOutput()
			if output += string(printed); err != nil {
				return output + err.Error()
			}
		}
	}
	return output
}

func TestTranslatedCommandsMatchDockerSemantics(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip(err)
	}
	for text, expected := range map[string]string{
		`RUN ["echo", "a  $b", "it's"]`:                                   "a  $b it's\n",
		`ENTRYPOINT ["false"]`:                                            "the start command exited with status 1\n",
		"RUN <<EOF\necho 1\necho 2\nEOF":                                  "1\n2\n",
		"RUN <<EOF\n#!/bin/cat\n$x\nEOF":                                  "#!/bin/cat\n$x\n",
		"RUN <<EOF\n#!/bin/sh\nexit 3\nEOF":                               "exit status 3",
		"ENV V=1\nRUN cat <<A && cat <<-'B'\n$V\nA\n\t$V\n\tB":            "1\n$V\n",
		"SHELL [\"bash\", \"-o\", \"pipefail\", \"-c\"]\nRUN false | cat": "exit status 1",
		"ENV P='$5'\nRUN echo $P\nENV P=plain\nRUN echo $P":               "$5\nplain\n",
		"ENV PATH=/a:$PATH\nENV PATH=/b:$PATH\nRUN echo $PATH":            "/b:/a:/usr/bin:/bin\n",
		"ENV IMAGE=$IMAGE+1\nRUN echo $IMAGE\nRUN echo $IMAGE":            "base+1\nbase+1\n",
		"ENV OLD=$IMAGE\nENV IMAGE=new\nRUN echo $OLD $IMAGE":             "base new\n",
		"ENV OLD=${IMAGE:-x}\nENV IMAGE=new\nRUN echo $OLD $IMAGE":        "base new\n",
		"ENTRYPOINT [\"echo\", \"a\"]\nCMD [\"no\"]\nCMD [\"b  c\"]":      "a b  c\n",
		"ENV V=$IMAGE\nENTRYPOINT echo $V\nCMD [\"ignored\"]":             "base\n",
	} {
		assertEqual(t, text, runRecipe(t, must(translate(loadDockerfile(t, "FROM debian\n"+text+"\n", nil)))), expected)
	}
}

func TestUnsupportedInstructionReportsLineAndSendsNoRequest(t *testing.T) {
	h := newHarness(t)
	var archive strings.Builder
	w := tar.NewWriter(&archive)
	w.WriteHeader(&tar.Header{Name: "f"})
	w.Close()
	files := map[string]string{"a": "", "a.tar": archive.String(), "odd/[id].js": ""}
	for text, reason := range map[string]string{
		"FROM scratch":                        "distribution",
		"FROM --platform=linux/arm64 debian":  "linux/amd64",
		"RUN --mount=type=secret,id=a true":   "--mount",
		"COPY --from=nginx /a /a":             "--from",
		"COPY --chmod=u+x a /a":               "octal",
		"COPY --chown=$WHO a /a":              "does not set",
		"COPY odd/* /a/":                      "special characters",
		`COPY a '/$(x)'`:                      "rejects the path",
		"ADD https://example.invalid/a /a":    "URL",
		"ADD a.tar /a":                        "unpack",
		"WORKDIR $GOPATH/src":                 "does not set",
		"USER 1000":                           "name",
		"USER app:staff":                      "group",
		"SHELL bash":                          "JSON",
		"ENV a.b='$x'":                        "not a valid shell variable name",
		"ENV A=${UNKNOWN_TO_US#prefix}suffix": "base image",
	} {
		head := "FROM debian\n"
		if strings.HasPrefix(text, "FROM") {
			head = "\n"
		}
		err := h.getCreateError(newDockerfileOptions(t, head+text, files))
		if !errors.Is(err, rfb.ErrDockerfile) || !strings.Contains(err.Error(), "line 2:") || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got %v, expected an error for line 2 that contains %q", text, err, reason)
		}
	}
	assertEqual(t, "requests", len(h.fake.ListRequests()), 0)
}

func TestInstructionsWithoutEffectAreNoted(t *testing.T) {
	h := newHarness(t)
	ignored := []string{"EXPOSE 80", "VOLUME /data", "LABEL a=b", "MAINTAINER someone", "HEALTHCHECK --interval=5s CMD true", "STOPSIGNAL SIGINT", "ONBUILD RUN true"}
	h.create(newDockerfileOptions(t, "FROM debian\n"+strings.Join(ignored, "\n"), nil))
	for i, text := range ignored {
		if note := fmt.Sprintf("line %d: %s has no effect", i+2, strings.Fields(text)[0]); !strings.Contains(h.log.String(), note) {
			t.Errorf("the log lacks %q:\n%s", note, &h.log)
		}
	}
}

// FuzzTranslate checks that no path reaches the builder with shell metacharacters.
func FuzzTranslate(f *testing.F) {
	f.Add("ENV A=$B\\$ PATH=/x\nWORKDIR /$A\nUSER a:a\nCOPY --chown=1 a* \"/b c\"\nRUN <<E\n#!/x\nE\nCMD a")
	f.Add("ARG D=/d\nWORKDIR $D\nCOPY a <<E $D/\nx\nE")
	dir := f.TempDir()
	writeFiles(f, dir, map[string]string{"a": ""})
	f.Fuzz(func(t *testing.T, text string) {
		writeFiles(t, dir, map[string]string{"Dockerfile": "FROM debian\n" + text})
		b, err := dockerfile.Load(dir + "/Dockerfile")
		if err != nil {
			return
		}
		r, err := translate(b)
		if err != nil {
			return
		}
		for _, s := range r.steps {
			if s.Type != "RUN" && s.Type != "ENV" && strings.ContainsAny(strings.Join(s.Args, ""), shellCharacters) {
				t.Errorf("%s %q", s.Type, s.Args)
			}
		}
	})
}
