package helper

import (
	"cmp"
	"io"
)

// A dataReader reads the payloads of stdout frames, up to an end frame.
type dataReader struct {
	receive func() (Frame, error)
	payload []byte // the last one received
	unread  []byte // within payload
	err     error  // follows unread
}

// fill receives data into r.unread, unless the data has ended.
func (r *dataReader) fill() {
	for len(r.unread) == 0 && r.err == nil {
		releasePayload(r.payload)
		r.payload = nil
		f, err := r.receive()
		if err == nil && f.Kind == kindStdout {
			r.payload, r.unread = f.Payload, f.Payload
			continue
		}
		if err == nil {
			_, err = decodeResponse(f, kindEnd)
		}
		r.err = cmp.Or(err, io.EOF)
	}
}

func (r *dataReader) Read(buffer []byte) (int, error) {
	if r.fill(); len(r.unread) == 0 {
		return 0, r.err
	}
	size := copy(buffer, r.unread)
	r.unread = r.unread[size:]
	return size, nil
}

func (r *dataReader) WriteTo(dst io.Writer) (total int64, err error) {
	for r.fill(); len(r.unread) > 0; r.fill() {
		size, err := dst.Write(r.unread)
		if total, r.unread = total+int64(size), r.unread[size:]; err != nil {
			return total, err
		}
	}
	if r.err == io.EOF {
		return total, nil
	}
	return total, r.err
}
