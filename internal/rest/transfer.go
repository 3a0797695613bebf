package rest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// stallTimeout is the maximum time without progress. A transfer has no total timeout.
const stallTimeout = 2 * time.Minute

var errStalled = driver.NewTransportError(fmt.Errorf("transfer stalled: no data for %v: %w", stallTimeout, context.DeadlineExceeded))

// Upload streams req.Body and returns the body of a 2xx response.
func (c *Client) Upload(ctx context.Context, req Request) (response []byte, err error) {
	err = runWithStallTimeout(ctx, func(ctx context.Context, stall *time.Timer) error {
		req.Body, req.NoTimeout = io.TeeReader(req.Body, stallTimerWriter{io.Discard, stall}), true
		response, _, err = c.Bytes(ctx, req)
		return err
	})
	return response, err
}

// DownloadRange streams up to length bytes of a file, from offset, into dst. The
// caller detects a short result. An error from dst is returned unchanged.
func (c *Client) DownloadRange(ctx context.Context, req Request, offset, length int64, dst io.Writer) error {
	req.Header = http.Header{"Accept-Encoding": {"identity"}, "Range": {fmt.Sprintf("bytes=%d-%d", offset, offset+max(length, 1)-1)}}
	return runWithStallTimeout(ctx, func(ctx context.Context, stall *time.Timer) error {
		resp, err := c.Do(ctx, req)
		if GetStatus(err) == http.StatusRequestedRangeNotSatisfiable {
			return nil
		} else if err != nil {
			return err
		}
		defer resp.Body.Close()
		body := responseReader{ctx, resp.Body}
		encoding, contentRange := cmp.Or(resp.Header.Get("Content-Encoding"), "identity"), resp.Header.Get("Content-Range")
		switch {
		case encoding != "identity":
			return driver.NewDecodeError("download response has encoding %.20q, expected identity", encoding)
		case resp.StatusCode == http.StatusOK: // the server ignored Range
			_, err = io.Copy(stallTimerWriter{io.Discard, stall}, io.LimitReader(body, offset))
		case resp.StatusCode != http.StatusPartialContent || !strings.HasPrefix(contentRange, fmt.Sprintf("bytes %d-", offset)):
			return driver.NewDecodeError("download response has status %d and range %.60q, expected offset %d", resp.StatusCode, contentRange, offset)
		}
		if err == nil {
			_, err = io.Copy(stallTimerWriter{dst, stall}, io.LimitReader(body, length))
		}
		return err
	})
}

// A responseReader converts read errors to transport errors.
type responseReader struct {
	ctx  context.Context
	body io.Reader
}

func (r responseReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	if err != nil && err != io.EOF {
		err = driver.WrapIOError(r.ctx, fmt.Errorf("transfer interrupted: %w", err))
	}
	return n, err
}

// runWithStallTimeout runs transfer with a context that is cancelled when the stall timer fires.
func runWithStallTimeout(ctx context.Context, transfer func(context.Context, *time.Timer) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer stall.Stop()
	err := transfer(ctx, stall)
	if err != nil && context.Cause(ctx) == errStalled {
		return errStalled
	}
	return err
}

// A stallTimerWriter resets the stall timer after each write. Time spent blocked in
// dst, such as a pager, does not count as a stall.
type stallTimerWriter struct {
	dst   io.Writer
	stall *time.Timer
}

func (w stallTimerWriter) Write(p []byte) (int, error) {
	w.stall.Stop()
	defer w.stall.Reset(stallTimeout)
	return w.dst.Write(p)
}
