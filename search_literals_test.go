package rfb

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestFindRequiredLiterals(t *testing.T) {
	for pattern, expected := range map[string][]string{
		`needle`: {"needle"}, `^func \w+Handler\(`: {"Handler("}, `TODO|fixme`: {"TODO", "fixme"},
		`(?i)password`: {"WORD"}, `a|\d`: nil, `(abc)?`: nil, `.*`: nil,
	} {
		if got, _ := findRequiredLiterals(regexp.MustCompile(pattern)); !slices.Equal(got, expected) {
			t.Errorf("%s: got %q, expected %q", pattern, got, expected)
		}
	}
}

func TestEveryMatchContainsARequiredLiteral(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	joinRandom := func(count int, tokens ...string) (text string) {
		for range count {
			text += tokens[random.IntN(len(tokens))]
		}
		return text
	}
	lowerASCII := strings.NewReplacer("A", "a", "B", "b", "K", "k").Replace
	for range 20_000 {
		expression, err := regexp.Compile(joinRandom(6, "a", "b", "k", "é", "\uFFFD", "|", "(", ")", "?", "+", "{2}", "{0,2}", "(?i)", "[aA]", "."))
		line := joinRandom(6, "a", "A", "b", "B", "k", "\u212A", "é", "É", "\xff")
		if err != nil || !expression.MatchString(line) {
			continue
		}
		literals, ignoreCase := findRequiredLiterals(expression)
		isContained := func(literal string) bool {
			return strings.Contains(line, literal) || ignoreCase && strings.Contains(lowerASCII(line), lowerASCII(literal))
		}
		if literals != nil && !slices.ContainsFunc(literals, isContained) {
			t.Fatalf("%q matches %q, which contains none of %q", expression, line, literals)
		}
	}
}
