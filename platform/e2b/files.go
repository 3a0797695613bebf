package e2b

import (
	"context"
	"crypto/rand"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

func (e *envd) getFilesPath(path string) string {
	query := url.Values{"path": {path}}
	if e.user != "" {
		query.Set("username", e.user)
	}
	return "/files?" + query.Encode()
}

// putFile overwrites path in place. envd writes as root, and makes the user the owner.
func (e *envd) putFile(ctx context.Context, path string, src io.Reader) error {
	contentType := "application/octet-stream"
	if e.isOlderThan(0, 5, 7) { // accepts only a form, which is slower to parse
		boundary := rand.Text()
		contentType = "multipart/form-data; boundary=" + boundary
		head := "--" + boundary + "\r\nContent-Disposition: form-data; name=\"file\"; filename=\"file\"\r\n\r\n"
		src = io.MultiReader(strings.NewReader(head), src, strings.NewReader("\r\n--"+boundary+"--\r\n"))
	}
	_, err := e.client.Upload(ctx, rest.Request{
		Method: http.MethodPost, Path: e.getFilesPath(path), Header: http.Header{"Content-Type": {contentType}}, Body: src,
	})
	return e.wrapError(ctx, err)
}

func (e *envd) getFile(ctx context.Context, path string, offset, length int64, dst io.Writer) error {
	err := e.client.DownloadRange(ctx, rest.Request{Method: http.MethodGet, Path: e.getFilesPath(path)}, offset, length, dst)
	switch {
	case isNotFound(err):
		return driver.NewRemoteError(fs.ErrNotExist, "%q does not exist", path)
	case hasResponse(err, http.StatusBadRequest, "is a directory"):
		return driver.NewRemoteError(driver.ErrIsDir, "%q is a directory", path)
	}
	return e.wrapError(ctx, err)
}
