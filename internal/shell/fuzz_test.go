package shell

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/rfb/rfb/internal/driver"
)

// FuzzQuote has real shells read a value, quoted and escaped.
func FuzzQuote(f *testing.F) {
	for _, seed := range append([]string{"", "a=b", "=ls", "~", `\0101\c`, "!!"}, specialNames...) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if hasNUL(value) || len(value) > 10_000 {
			t.Skip()
		}
		for _, name := range []string{"dash", "bash", "zsh"} {
			if _, err := exec.LookPath(name); err != nil {
				continue
			}
			got, err := exec.Command(name, "-c", Quote("printf", "%s|%b|%s|", value, escapeBytes(value))+" "+QuoteBytes(value)).Output()
			if err != nil || string(got) != strings.Repeat(value+"|", 3) {
				t.Errorf("%s read %q as %q: %v", name, value, got, err)
			}
		}
	})
}

func FuzzReply(f *testing.F) {
	f.Add([]byte(buildFrame(":job 0\n:out 0 3 3\nYWJj\n:err 0 0 0\n")))
	f.Add([]byte(beginMarker + "1\r\n" + endMarker + "66\r\nx: \x1b[1mPermission denied\r\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		reply, err := parseReply(&driver.ExecResult{Stdout: text})
		if err == nil {
			if !bytes.Contains(text, []byte(endMarker+"0")) {
				t.Error("a success without its status")
			}
			_, err = parseReport(reply)
		}
		if err != nil && strings.ContainsAny(err.Error(), "\x1b\n") {
			t.Errorf("the error %q is not one safe line", err)
		}

		// Any bytes pass through a frame unchanged, whatever follows it.
		buildCallScript := buildFrame(":data\n"+strings.Join(encodeArguments(text), "\r\n")+"\n") + string(text)
		if reply, err := parseReply(&driver.ExecResult{Stdout: []byte(buildCallScript)}); err != nil || !bytes.Equal(reply.sections["data"].data, text) {
			t.Errorf("a frame of %q gave %v", text, err)
		}
	})
}

func FuzzListing(f *testing.F) {
	f.Add("a\n81a4 1 2 ./b", "t//\n")
	f.Add("81a4 1 -2.5 ./b//\nl./b\x00", "")
	f.Fuzz(func(t *testing.T, name, target string) {
		if _, rest := parseListing(name); !strings.HasSuffix(name, rest) {
			t.Errorf("%q is not the rest of %q", rest, name)
		}
		if name == "" || hasNUL(name+target) || strings.Contains("/"+name+"/", "//") {
			return
		}
		files, rest := parseListing(fmt.Sprintf("a1ff 1 2.000000003 ./%s//\nl./%[1]s\x00%s\x00", name, target))
		if rest != "" || len(files) != 1 || files[0].Name != name || files[0].Link != target || files[0].ModTime.UnixNano() != 2e9+3 {
			t.Errorf("got %+v and %q", files, rest)
		}
	})
}

func FuzzMatches(f *testing.F) {
	f.Add("a:1:\nb", "2:x")
	f.Add("./a:1:x\n\x00\x003:x\n", "\x00x")
	f.Fuzz(func(t *testing.T, name, line string) {
		matches, _ := parseMatches(name, "single", "x")
		for _, match := range matches {
			if match.Path == "" || match.Line < 1 || !strings.Contains(match.Text, "x") {
				t.Errorf("%+v is no match", match)
			}
		}
		if name == "" || hasNUL(name) || strings.Contains(line, "\n") {
			return
		}
		text := fmt.Sprintf("./%s:7:%sx\n", name, line)
		if strings.ContainsAny(name, ":\n") {
			text = fmt.Sprintf("\x00./%s\x007:%sx\n", name, line)
		}
		if matches, rest := parseMatches(text, "", "x"); rest != "" || len(matches) != 1 || matches[0].Path != name || matches[0].Text != line+"x" {
			t.Errorf("got %+v and %q", matches, rest)
		}
	})
}
