package driver

import (
	"fmt"
	"io"
)

// NewExactReader returns a reader that yields exactly the next size bytes of src, or fails.
func NewExactReader(src io.Reader, size int64) io.Reader { return &exactReader{src, size} }

type exactReader struct {
	src io.Reader
	n   int64
}

func (r *exactReader) Read(p []byte) (int, error) {
	if r.n == 0 {
		return 0, io.EOF
	}
	n, err := r.src.Read(p[:min(int64(len(p)), r.n)])
	if r.n -= int64(n); err == io.EOF && r.n > 0 {
		err = fmt.Errorf("the source ended %d bytes early", r.n)
	}
	return n, err
}
