package wire

import (
	"errors"

	"github.com/rfb/rfb/internal/driver"
)

// DecodeDirEntries decodes the reply to an ls. A missing size is -1.
func (r *Reply) DecodeDirEntries() ([]driver.DirEntry, error) {
	var name, isDir, size Value
	visit := func(key []byte, value Value) bool {
		switch string(key) {
		case "name":
			name = value
		case "is_dir":
			isDir = value
		case "size":
			size = value
		default:
			return false
		}
		return true
	}
	return decodeList(r.Entries, func(data []byte, entry *driver.DirEntry) (rest []byte, ok bool) {
		name, isDir, size = nil, nil, nil
		rest, ok = cutObject(data, visit)
		text, named := name.decodeString()
		bytes, err := size.DecodeInt(-1)
		*entry = driver.DirEntry{Name: text, IsDir: isDir.IsTrue(), Size: bytes}
		return rest, ok && named && err == nil && (entry.IsDir || !isDir.IsPresent() || string(isDir) == "false")
	})
}

// DecodePaths decodes the reply to a find.
func (r *Reply) DecodePaths() ([]string, error) {
	return decodeList(r.Matches, func(data []byte, path *string) (rest []byte, ok bool) {
		value, rest := cutValue(data)
		*path, ok = value.decodeString()
		return rest, ok
	})
}

// DecodeGrepMatches decodes the reply to a grep.
func (r *Reply) DecodeGrepMatches() ([]driver.GrepMatch, error) {
	var path, line, column, text Value
	visit := func(key []byte, value Value) bool {
		switch string(key) {
		case "path":
			path = value
		case "line":
			line = value
		case "column":
			column = value
		case "text":
			text = value
		default:
			return false
		}
		return true
	}
	return decodeList(r.Matches, func(data []byte, match *driver.GrepMatch) (rest []byte, ok bool) {
		path, line, column, text = nil, nil, nil, nil
		rest, ok = cutObject(data, visit)
		name, named := path.decodeString()
		content, hasText := text.decodeString()
		lineNumber, lineErr := line.DecodeInt(0)
		columnNumber, columnErr := column.DecodeInt(0)
		*match = driver.GrepMatch{Path: name, Line: int(lineNumber), Column: int(columnNumber), Text: content}
		return rest, ok && named && (hasText || !text.IsPresent()) && errors.Join(lineErr, columnErr) == nil
	})
}

// decodeList decodes a JSON array with cutItem, which removes one item from the front of its data.
func decodeList[T any](list Value, cutItem func(data []byte, item *T) (rest []byte, ok bool)) ([]T, error) {
	items := make([]T, 0, min(driver.MaxResults, len(list)/32))
	rest, ok := cutToken(list, '[')
	for more := len(rest) > 0 && rest[0] != ']'; ok && more; rest, more = cutToken(rest, ',') {
		items = append(items, *new(T))
		rest, ok = cutItem(rest, &items[len(items)-1])
	}
	if !ok || string(rest) != "]" {
		return nil, driver.NewDecodeError("the reply lacks a well-formed list: %s", FormatExcerpt(list))
	}
	return items, nil
}
