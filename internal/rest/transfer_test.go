package rest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A slowReader returns one byte per minute for an hour, then blocks.
type slowReader struct {
	ctx  context.Context
	sent int
}

func (s *slowReader) Read([]byte) (int, error) {
	if s.sent == 60 {
		<-s.ctx.Done()
		return 0, s.ctx.Err()
	}
	s.sent++
	return 1, driver.Sleep(s.ctx, time.Minute)
}

func TestTransferTimesOutOnlyWhenStalled(t *testing.T) {
	for name, transfer := range map[string]func(context.Context, *Client, io.Reader) error{
		"upload": func(ctx context.Context, c *Client, src io.Reader) error {
			_, err := c.Upload(ctx, Request{Body: src})
			return err
		},
		"download": func(ctx context.Context, c *Client, _ io.Reader) error {
			return c.DownloadRange(ctx, Request{}, 0, 100, io.Discard)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, source := time.Now(), new(slowReader)
			err := transfer(t.Context(), &Client{Timeout: time.Second, Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
				if source.ctx = r.Context(); r.Body != nil {
					_, err := io.Copy(io.Discard, r.Body)
					return nil, err
				}
				return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(source)}, nil
			})}, source)
			if took := time.Since(start); !errors.Is(err, context.DeadlineExceeded) || took != time.Hour+stallTimeout {
				t.Errorf("%s: after %v, got %v", name, took, err)
			}
		})
	}
}

// A slowWriter blocks in each write for longer than stallTimeout, and fails if ctx is cancelled.
type slowWriter struct {
	ctx context.Context
}

func (p *slowWriter) Write(data []byte) (int, error) {
	return len(data), driver.Sleep(p.ctx, 2*stallTimeout)
}

func TestDownloadToSlowWriterDoesNotTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dst := new(slowWriter)
		c := &Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			dst.ctx = r.Context()
			return &http.Response{StatusCode: http.StatusOK, ContentLength: 3, Body: io.NopCloser(strings.NewReader("abc"))}, nil
		})}
		if err := c.DownloadRange(t.Context(), Request{}, 0, 3, dst); err != nil {
			t.Error(err)
		}
	})
}

func TestDownloadRangeReturnsOnlyRequestedBytes(t *testing.T) {
	for _, c := range []struct {
		status         int
		header         http.Header
		expected       string
		expectsFailure bool
	}{
		{200, nil, "cde", false},
		{206, http.Header{"Content-Range": {"bytes 2-7/8"}}, "abc", false},
		{416, nil, "", false},
		{206, http.Header{"Content-Range": {"bytes 20-25/26"}}, "", true},
		{200, http.Header{"Content-Encoding": {"gzip"}}, "", true},
	} {
		var got strings.Builder
		err := newStubClient(c.status, c.header, "abcdef", new(int)).DownloadRange(t.Context(), Request{}, 2, 3, &got)
		if got.String() != c.expected || (err != nil) != c.expectsFailure {
			t.Errorf("got %q, %v, expected %+v", &got, err, c)
		}
	}
}
