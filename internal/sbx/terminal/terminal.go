// Package terminal controls the user's terminal while a remote program uses it.
package terminal

import (
	"context"
	"os"
)

// A Size is in characters.
type Size struct{ Columns, Rows int }

// GetSize returns the size of the first standard stream that has one, or 80 by 24.
func GetSize() Size {
	for _, file := range []*os.File{os.Stdout, os.Stderr, os.Stdin} {
		if size := querySize(file); size.Columns > 0 && size.Rows > 0 {
			return size
		}
	}
	return Size{Columns: 80, Rows: 24}
}

func pollSize[T any](ctx context.Context, trigger <-chan T, size Size, onResize func(Size)) {
	for {
		if current := GetSize(); current != size {
			size = current
			onResize(size)
		}
		select {
		case <-trigger:
		case <-ctx.Done():
			return
		}
	}
}
