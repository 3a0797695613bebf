package changeset

import (
	"slices"
	"sort"
)

// maxEditCost bounds one round of Myers' search. The diff is minimal below it, and
// takes time linear in the line count above it.
const maxEditCost = 128

// A lineMatch pairs an old line with an equal new one, by index.
type lineMatch struct{ old, new int32 }

// matchLines returns a common subsequence of two texts, in order.
func matchLines(oldLines, newLines []string) []lineMatch {
	shorter := min(len(oldLines), len(newLines))
	prefix, suffix := 0, 0
	for prefix < shorter && oldLines[prefix] == newLines[prefix] {
		prefix++
	}
	for prefix+suffix < shorter && oldLines[len(oldLines)-1-suffix] == newLines[len(newLines)-1-suffix] {
		suffix++
	}
	m := newMatcher(oldLines[prefix:len(oldLines)-suffix], newLines[prefix:len(newLines)-suffix])
	m.matchAll()
	matches := make([]lineMatch, 0, prefix+len(m.matches)+suffix)
	for i := range int32(prefix) {
		matches = append(matches, lineMatch{i, i})
	}
	for _, match := range m.matches {
		matches = append(matches, lineMatch{int32(prefix) + m.oldIndexes[match.old], int32(prefix) + m.newIndexes[match.new]})
	}
	for i := suffix; i > 0; i-- {
		matches = append(matches, lineMatch{int32(len(oldLines) - i), int32(len(newLines) - i)})
	}
	return matches
}

// A matcher works on the lines that occur in both texts, since no other can match.
type matcher struct {
	oldIDs, newIDs         []int32 // equal lines have equal IDs
	oldIndexes, newIndexes []int32 // of each in its text
	oldCounts, newCounts   []int32 // by ID
	matches                []lineMatch

	// furthest[cost][i] is the furthest old index on a path with i deletions and cost-i insertions, or -1.
	furthest [maxEditCost + 1][]int32
}

func newMatcher(oldLines, newLines []string) *matcher {
	m := new(matcher)
	idByLine, allOldIDs := make(map[string]int32, len(oldLines)), make([]int32, len(oldLines))
	for i, line := range oldLines {
		id, isKnown := idByLine[line]
		if !isKnown {
			id = int32(len(idByLine))
			idByLine[line], m.oldCounts = id, append(m.oldCounts, 0)
		}
		allOldIDs[i] = id
		m.oldCounts[id]++
	}
	m.newCounts = make([]int32, len(idByLine))
	for i, line := range newLines {
		if id, isKnown := idByLine[line]; isKnown {
			m.newIDs, m.newIndexes = append(m.newIDs, id), append(m.newIndexes, int32(i))
			m.newCounts[id]++
		}
	}
	for i, id := range allOldIDs {
		if m.newCounts[id] > 0 {
			m.oldIDs, m.oldIndexes = append(m.oldIDs, id), append(m.oldIndexes, int32(i))
		}
	}
	return m
}

// matchAll splits a large difference at unique lines, as patience diff does, so that
// the bounded search does not lose its alignment after a long insertion.
func (m *matcher) matchAll() {
	start, end := lineMatch{}, lineMatch{int32(len(m.oldIDs)), int32(len(m.newIDs))}
	if m.matchRound(start, end) == end {
		return
	}
	m.matches = m.matches[:0]
	for _, anchor := range m.findAnchors() {
		m.matchRange(start, anchor)
		m.matches = append(m.matches, anchor)
		start = lineMatch{anchor.old + 1, anchor.new + 1}
	}
	m.matchRange(start, end)
}

func (m *matcher) matchRange(start, end lineMatch) {
	for start.old < end.old && start.new < end.new {
		start = m.matchRound(start, end)
	}
}

// findAnchors returns the longest common subsequence of the lines that occur once in each text.
func (m *matcher) findAnchors() []lineMatch {
	newIndexByID := make([]int32, len(m.newCounts))
	for i, id := range m.newIDs {
		newIndexByID[id] = int32(i)
	}
	getNewIndex := func(oldIndex int32) int32 { return newIndexByID[m.oldIDs[oldIndex]] }
	var tails []int32 // tails[n] is the old index that ends the best subsequence of length n+1
	previous := make([]int32, len(m.oldIDs))
	for i, id := range m.oldIDs {
		if m.oldCounts[id] != 1 || m.newCounts[id] != 1 {
			continue
		}
		length := sort.Search(len(tails), func(n int) bool { return getNewIndex(tails[n]) > newIndexByID[id] })
		if length > 0 {
			previous[i] = tails[length-1]
		}
		if length == len(tails) {
			tails = append(tails, 0)
		}
		tails[length] = int32(i)
	}
	anchors := make([]lineMatch, len(tails))
	for n := len(tails) - 1; n >= 0; n-- {
		if n < len(tails)-1 {
			tails[n] = previous[tails[n+1]]
		}
		anchors[n] = lineMatch{tails[n], getNewIndex(tails[n])}
	}
	return anchors
}

// matchRound appends the matches of the path from start that reaches end, or else
// goes furthest within maxEditCost. It returns where that path stops.
func (m *matcher) matchRound(start, end lineMatch) lineMatch {
	getPoint := func(cost, deletions int, oldIndex int32) lineMatch {
		return lineMatch{oldIndex, start.new + oldIndex - start.old + int32(cost-2*deletions)}
	}
	best, bestCost, bestDeletions := start, 0, 0
	for cost := 0; cost <= maxEditCost && (cost == 0 || best != end); cost++ {
		if m.furthest[cost] == nil {
			m.furthest[cost] = make([]int32, cost+1)
		}
		for deletions := range cost + 1 {
			oldIndex, _ := m.getLastEdit(start, cost, deletions)
			point := getPoint(cost, deletions, oldIndex)
			if oldIndex < 0 || point.old > end.old || point.new > end.new {
				m.furthest[cost][deletions] = -1
				continue
			}
			for point.old < end.old && point.new < end.new && m.oldIDs[point.old] == m.newIDs[point.new] {
				point.old++
				point.new++
			}
			m.furthest[cost][deletions] = point.old
			if point.old+point.new > best.old+best.new {
				best, bestCost, bestDeletions = point, cost, deletions
			}
		}
	}
	firstMatch := len(m.matches)
	for cost, deletions := bestCost, bestDeletions; cost >= 0; cost-- {
		runStart, isDeletion := m.getLastEdit(start, cost, deletions)
		for oldIndex := m.furthest[cost][deletions] - 1; oldIndex >= runStart; oldIndex-- {
			m.matches = append(m.matches, getPoint(cost, deletions, oldIndex))
		}
		if isDeletion {
			deletions--
		}
	}
	slices.Reverse(m.matches[firstMatch:])
	return best
}

// getLastEdit returns the old index after the last edit of the furthest such path, or -1 if there is none.
func (m *matcher) getLastEdit(start lineMatch, cost, deletions int) (oldIndex int32, isDeletion bool) {
	if cost == 0 {
		return start.old, false
	}
	previous := m.furthest[cost-1]
	oldIndex = -1
	if deletions < cost {
		oldIndex = previous[deletions]
	}
	if deletions > 0 && previous[deletions-1] >= 0 && previous[deletions-1] >= oldIndex {
		return previous[deletions-1] + 1, true
	}
	return oldIndex, false
}
