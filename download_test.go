package rfb

import (
	"testing"

	"github.com/rfb/rfb/internal/driver"
)

func TestCheckListingRejectsNamesOutsideTheTree(t *testing.T) {
	for _, names := range [][]string{{""}, {"."}, {".."}, {"../x"}, {"/x"}, {"a/../../x"}, {"a/"}, {"a//b"}, {"a", "a"}, {"b", "a"}} {
		if checkListing(convertSlice(names, func(name string) driver.FileInfo { return driver.FileInfo{Name: name} })) == nil {
			t.Errorf("%q: got no error", names)
		}
	}
}
