package sbx

import "strings"

// formatSuggestion names the choice nearest to a mistyped word, or else points to c's help.
func formatSuggestion(typed string, choices []string, c *command) string {
	typed = strings.ToLower(strings.TrimLeft(typed, "-"))
	best, bestDistance := "", min(3, len(typed)/2+1)
	for _, choice := range choices {
		name := strings.TrimLeft(choice, "-")
		distance := computeEditDistance(typed[:min(len(typed), len(name)+3)], name)
		if len(typed) > 2 && strings.HasPrefix(name, typed) {
			distance = min(distance, 1)
		}
		if distance < bestDistance {
			best, bestDistance = choice, distance
		}
	}
	switch {
	case best != "":
		return "Did you mean " + best + "?"
	case c != nil:
		return "See sbx " + c.name + " --help"
	}
	return "See sbx --help"
}

// computeEditDistance counts insertions, deletions, changes and swaps of adjacent bytes.
func computeEditDistance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-2][j-2])
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}
