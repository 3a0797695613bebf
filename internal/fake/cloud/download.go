package cloud

import (
	"io"
	"net/http"
	"os"
	"strconv"
)

// TruncateNextDownload makes the next ServeFile abort halfway, or the next ConsumeTruncation report true.
func (s *Server) TruncateNextDownload() { s.truncateNext.Store(true) }

// ConsumeTruncation reports whether this download is the one to truncate, for fakes that do not use ServeFile.
func (s *Server) ConsumeTruncation() bool { return s.truncateNext.Swap(false) }

// ServeFile replies with f, honoring Range. A truncated download
// declares the complete length, sends half and closes the connection.
func (s *Server) ServeFile(w http.ResponseWriter, r *http.Request, f *os.File) {
	info, err := f.Stat()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	if !s.ConsumeTruncation() {
		http.ServeContent(w, r, info.Name(), info.ModTime(), f)
		return
	}
	w.Header().Set("Content-Length", strconv.FormatInt(max(info.Size(), 1), 10))
	io.CopyN(w, f, info.Size()/2)
	http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}
