package daytona

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"mime/multipart"
	"net/http"
	"net/url"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// putFile implements shell.PutFunc. Package shell verifies the stored size.
func (t *toolbox) putFile(ctx context.Context, path string, src io.Reader) error {
	body, contentType := buildUploadForm(path, src)
	_, err := t.daemon.Upload(ctx, rest.Request{
		Method: http.MethodPost, Path: "/files/bulk-upload", Header: http.Header{"Content-Type": {contentType}}, Body: body,
	})
	return t.convertProxyError(ctx, err)
}

// buildUploadForm streams src in a multipart form. The daemon needs the path first.
func buildUploadForm(path string, src io.Reader) (body io.Reader, contentType string) {
	var framing bytes.Buffer // writes to it cannot fail
	form := multipart.NewWriter(&framing)
	form.WriteField("files[0].path", path)
	form.CreateFormFile("files[0].file", "file")
	headerSize := framing.Len()
	form.Close()
	header, trailer := framing.Bytes()[:headerSize], framing.Bytes()[headerSize:]
	return io.MultiReader(bytes.NewReader(header), src, bytes.NewReader(trailer)), form.FormDataContentType()
}

// getFile implements shell.GetFunc.
func (t *toolbox) getFile(ctx context.Context, path string, offset, length int64, dst io.Writer) error {
	err := t.daemon.DownloadRange(ctx, rest.Request{Method: http.MethodGet, Path: "/files/download?path=" + url.QueryEscape(path)}, offset, length, dst)
	err = t.convertProxyError(ctx, err)
	switch rest.GetStatus(err) {
	case http.StatusNotFound:
		return driver.NewRemoteError(fs.ErrNotExist, "no such file or directory")
	case http.StatusForbidden:
		return driver.NewRemoteError(fs.ErrPermission, "permission denied")
	case http.StatusBadRequest:
		// The path may be a directory, but the body differs between versions.
		// The fallback to commands stats it.
		return driver.NewUnsupportedError("the daemon rejected the path: %v", err)
	}
	return err
}
