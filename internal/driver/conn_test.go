package driver

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

// A pipeDuplex is the client's end of two unbuffered pipes.
type pipeDuplex struct {
	*io.PipeReader
	*io.PipeWriter
}

func (d pipeDuplex) CloseWrite() error { return d.PipeWriter.Close() }
func (d pipeDuplex) Close() error      { return errors.Join(d.PipeReader.Close(), d.PipeWriter.Close()) }

// runWithConn runs test on a fake clock, which also fails it if a goroutine remains.
func runWithConn(t *testing.T, test func(t *testing.T, conn net.Conn, peer pipeDuplex)) {
	synctest.Test(t, func(t *testing.T) {
		var client, peer pipeDuplex
		client.PipeReader, peer.PipeWriter = io.Pipe()
		peer.PipeReader, client.PipeWriter = io.Pipe()
		var background Background
		defer background.Close()
		test(t, NewConn(client, 80, &background), peer)
	})
}

func assertErrorIs(t *testing.T, err, cause error) {
	t.Helper()
	if !errors.Is(err, cause) {
		t.Errorf("got %v, expected %v", err, cause)
	}
}

func TestConnDeliversExactlyWhatTimedOutWriteReported(t *testing.T) {
	runWithConn(t, func(t *testing.T, conn net.Conn, peer pipeDuplex) {
		time.AfterFunc(time.Minute, func() { conn.SetWriteDeadline(time.Now().Add(time.Second)) })
		size, err := conn.Write(make([]byte, 5*maxBatchSize))
		assertErrorIs(t, err, os.ErrDeadlineExceeded)
		assertErrorIs(t, conn.(Duplex).CloseWrite(), nil)
		if count, err := io.Copy(io.Discard, peer); err != nil || count != int64(size) || size != 2*maxBatchSize {
			t.Errorf("got %d bytes and %v after a Write of %d, expected %d", count, err, size, 2*maxBatchSize)
		}
	})
}

func TestConnCloseInterruptsReadAndWrite(t *testing.T) {
	runWithConn(t, func(t *testing.T, conn net.Conn, _ pipeDuplex) {
		results := make(chan error)
		for _, transfer := range []func([]byte) (int, error){conn.Read, conn.Write} {
			go func() {
				_, err := transfer(make([]byte, 5*maxBatchSize))
				results <- err
			}()
		}
		synctest.Wait()
		assertErrorIs(t, conn.Close(), nil)
		for _, err := range []error{<-results, <-results, conn.Close(), conn.SetDeadline(time.Time{})} {
			assertErrorIs(t, err, net.ErrClosed)
		}
	})
}

func TestConnReportsStreamErrorAfterItsData(t *testing.T) {
	runWithConn(t, func(t *testing.T, conn net.Conn, peer pipeDuplex) {
		peer.Write([]byte("data"))
		peer.PipeWriter.CloseWithError(ErrTruncated)
		data, err := io.ReadAll(conn)
		if assertErrorIs(t, err, ErrTruncated); string(data) != "data" {
			t.Errorf("got %q, expected the data before the error", data)
		}
	})
}
