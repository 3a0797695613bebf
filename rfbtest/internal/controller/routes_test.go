package controller

import (
	"regexp"
	"testing"
)

func FuzzRouteMatch(f *testing.F) {
	for _, path := range []string{"/v1/sandboxes/a/exec", "/v1/sandboxes//exec", "/v1/sandboxes/exec", "/v1/snapshots/", "/healthz"} {
		f.Add(path)
	}
	var oracles []*regexp.Regexp
	for _, r := range routes {
		oracles = append(oracles, regexp.MustCompile("^"+regexp.MustCompile(`\{.*\}`).ReplaceAllString(r.pattern, "([^/]+)")+"$"))
	}
	f.Fuzz(func(t *testing.T, path string) {
		for i, r := range routes {
			name, ok := r.match(path)
			if expected := oracles[i].FindStringSubmatch(path); ok != (expected != nil) || len(expected) > 1 && name != expected[1] {
				t.Errorf("%s on %q = %q, %t; expected %q", r.pattern, path, name, ok, expected)
			}
		}
	})
}
