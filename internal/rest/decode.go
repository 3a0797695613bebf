package rest

import (
	"encoding/json"

	"github.com/rfb/rfb/internal/driver"
)

// maxValues limits the memory of a decoded response, which a size limit does not: the three
// bytes of "{}," decode to a struct.
const maxValues = 250_000

// Decode unmarshals a JSON response body into v.
func Decode(body []byte, v any) error {
	if countValues(body) > maxValues {
		return driver.NewDecodeError("response exceeds %d JSON values", maxValues)
	}
	if err := json.Unmarshal(body, v); err != nil {
		return driver.NewDecodeError("invalid JSON response: %v", err)
	}
	return nil
}

// countValues returns an upper bound on the number of items in all arrays and objects.
func countValues(body []byte) (n int) {
	quoted := false
	for i := 0; i < len(body); i++ {
		switch body[i] {
		case '\\':
			i++
		case '"':
			quoted = !quoted
		case ',', '[', '{':
			if !quoted {
				n++
			}
		}
	}
	return n
}
