package rest

import "github.com/rfb/rfb/internal/driver"

const (
	maxPageCount = 2000
	maxListSize  = 32 << 20 // bytes of all response bodies and cursors
	maxItemCount = 100_000
)

// A Page is one response of a paginated list.
type Page[T any] struct {
	Items     []T
	Next      string // the cursor of the following page; empty on the last
	ByteCount int    // of the response body, which bounds the memory of Items
}

// ListAllPages concatenates the pages of a list, without the duplicates that
// occur when items move between pages. fetchPage first receives an empty cursor.
func ListAllPages[T any](getID func(T) string, fetchPage func(cursor string) (Page[T], error)) ([]T, error) {
	var items []T
	seenIDs, seenCursors := map[string]bool{}, map[string]bool{}
	for cursor, size := "", 0; !seenCursors[cursor] && len(seenCursors) < maxPageCount; {
		seenCursors[cursor] = true
		page, err := fetchPage(cursor)
		if err != nil {
			return nil, err
		}
		for _, item := range page.Items {
			id := getID(item)
			if id == "" {
				return nil, driver.NewDecodeError("the list contains an item without an ID")
			}
			if !seenIDs[id] {
				seenIDs[id], items = true, append(items, item)
			}
		}
		size += page.ByteCount + len(page.Next)
		if size > maxListSize || len(items) > maxItemCount {
			return nil, driver.NewDecodeError("the list exceeds %d MiB or %d items", maxListSize>>20, maxItemCount)
		}
		if cursor = page.Next; cursor == "" {
			return items, nil
		}
	}
	return nil, driver.NewDecodeError("pagination did not terminate after %d pages", len(seenCursors))
}
