package ignore

import (
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode/utf8"
)

// A DockerList contains the patterns of a .dockerignore file. The last one that matches
// a path, or a directory above it, applies. Unlike git, Docker matches entire paths
// and not segments: "**" within a name, and a character class, can match '/'.
type DockerList []dockerRule

type dockerRule struct {
	expression *regexp.Regexp
	segments   []string
	negated    bool // the line starts with "!"
}

// ParseDockerignore parses text, which has LF line endings and no BOM.
func ParseDockerignore(text string) (DockerList, error) {
	var list DockerList
	for i, line := range strings.Split(text, "\n") {
		pattern, negated := strings.CutPrefix(strings.TrimSpace(line), "!")
		if strings.HasPrefix(line, "#") || pattern == "" && !negated {
			continue
		}
		pattern = strings.TrimSpace(pattern)
		clean := strings.TrimSpace(strings.TrimPrefix(path.Clean(pattern), "/"))
		re, err := CompileDockerPattern(clean)
		if pattern == "" || err != nil {
			return nil, fmt.Errorf("line %d: %.80q is not a valid pattern", i+1, line)
		}
		list = append(list, dockerRule{re, strings.Split(clean, "/"), negated})
	}
	return list, nil
}

var dockerToken = regexp.MustCompile(`(?s)\*\*/?|\[(?:\\.|[^\]\\])*\]|\\.|.`)

// classLiteral matches what is a literal in a pattern's class but special in a regexp's, such as \d.
var classLiteral = regexp.MustCompile(`(?s)\\.|\[`)

func escapeAsHex(newLiteral string) string {
	char, _ := utf8.DecodeLastRuneInString(newLiteral)
	return fmt.Sprintf(`\x{%x}`, char)
}

// CompileDockerPattern returns an expression for the paths that a pattern names and those below them.
func CompileDockerPattern(pattern string) (*regexp.Regexp, error) {
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, err
	}
	var expr strings.Builder
	tokens := dockerToken.FindAllString(pattern, -1)
	for i, token := range tokens {
		switch {
		case token == "**" && (i == len(tokens)-1 || i == 0 && !strings.ContainsAny(pattern[2:], `*?[]\`)):
			expr.WriteString(".*")
		case strings.HasPrefix(token, "**"):
			expr.WriteString("(?:.*/)?")
		case token == "*":
			expr.WriteString("[^/]*")
		case token == "?":
			expr.WriteString("[^/]")
		case token[0] == '[':
			expr.WriteString("[" + classLiteral.ReplaceAllStringFunc(token[1:], escapeAsHex))
		default:
			expr.WriteString(regexp.QuoteMeta(strings.TrimPrefix(token, `\`)))
		}
	}
	return regexp.Compile(`(?s)^` + expr.String() + `(?:/|$)`)
}

// IsIgnored reports whether list excludes name from the build context.
func (list DockerList) IsIgnored(name string) bool {
	ignored := false
	for _, rule := range list {
		if rule.negated == ignored && rule.expression.MatchString(name) {
			ignored = !rule.negated
		}
	}
	return ignored && name != "."
}

// MayKeepBelow reports whether a negated pattern could apply inside an ignored directory.
// If none can, the directory need not be read.
func (list DockerList) MayKeepBelow(dir string) bool {
	for _, rule := range list {
		if rule.negated && rule.mayMatchBelow(strings.Split(dir, "/")) {
			return true
		}
	}
	return false
}

func (rule dockerRule) mayMatchBelow(dir []string) bool {
	for i, segment := range rule.segments {
		if i == len(dir) || strings.Contains(segment, "**") || strings.Contains(segment, "[") {
			return true
		}
		if ok, _ := path.Match(segment, dir[i]); !ok {
			return false
		}
	}
	return false
}
