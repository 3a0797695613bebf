package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

const noValue = "–"

// A table prints Markdown as its rows arrive. Without rows it prints nothing.
type table struct {
	out  io.Writer
	head string
}

func (c *config) newTable(caption string, columns ...string) *table {
	rule := "|---" + strings.Repeat("|--:", len(columns)-1) + "|\n"
	return &table{out: c.out, head: "\n" + caption + "\n\n" + formatRow(columns) + rule}
}

func (t *table) writeRow(cells ...string) {
	fmt.Fprint(t.out, t.head, formatRow(cells))
	t.head = ""
}

func formatRow(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func formatTime(d time.Duration) string {
	switch {
	case d == 0:
		return noValue
	case d < time.Millisecond:
		return formatThreeDigits(d.Seconds()*1e6) + " µs"
	case d < time.Second:
		return formatThreeDigits(d.Seconds()*1e3) + " ms"
	}
	return formatThreeDigits(d.Seconds()) + " s"
}

func formatRatio(a, b time.Duration) string {
	if a == 0 || b == 0 {
		return noValue
	}
	return formatThreeDigits(float64(a) / float64(b))
}

func formatMiB(size int64) string { return fmt.Sprintf("%.1f MiB", float64(size)/mib) }

func formatThreeDigits(x float64) string {
	switch {
	case x < 10:
		return fmt.Sprintf("%.2f", x)
	case x < 100:
		return fmt.Sprintf("%.1f", x)
	}
	return fmt.Sprintf("%.0f", x)
}
