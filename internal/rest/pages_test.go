package rest

import (
	"fmt"
	"strings"
	"testing"
)

func TestListAllPagesRemovesDuplicatesAndTerminates(t *testing.T) {
	for expected, fetchPage := range map[string]func(cursor string) Page[string]{
		"[a b c] <nil>": func(cursor string) Page[string] {
			return map[string]Page[string]{"": {Items: []string{"a", "b"}, Next: "2"}, "2": {Items: []string{"b", "c"}}}[cursor]
		},
		"after 2 pages":    func(string) Page[string] { return Page[string]{Next: "same"} },
		"after 2000 pages": func(cursor string) Page[string] { return Page[string]{Next: cursor + "x"} },
		"exceeds 32 MiB":   func(cursor string) Page[string] { return Page[string]{Next: cursor + "x", ByteCount: 1 << 20} },
		"without an ID":    func(string) Page[string] { return Page[string]{Items: []string{""}} },
	} {
		got := fmt.Sprint(ListAllPages(strings.Clone, func(cursor string) (Page[string], error) { return fetchPage(cursor), nil }))
		if !strings.Contains(got, expected) {
			t.Errorf("got %s, expected %s", got, expected)
		}
	}
}
