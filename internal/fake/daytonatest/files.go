package daytonatest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// An upload is the progress of one bulk-upload request, and its reply.
type upload struct {
	Errors []string         `json:"errors,omitempty"`
	Files  []map[string]any `json:"files"`

	paths map[string]string
}

func bulkUpload(w http.ResponseWriter, r *http.Request, m *cloud.Machine) {
	u := upload{paths: map[string]string{}}
	form, err := r.MultipartReader()
	for err == nil {
		var part *multipart.Part
		if part, err = form.NextPart(); err == nil {
			u.storePart(m, part)
		}
	}
	if err != io.EOF {
		u.Errors = append(u.Errors, "reading part: "+err.Error())
	}
	status := http.StatusOK
	if u.Errors != nil {
		status = http.StatusBadRequest
	}
	cloud.WriteJSON(w, status, u)
}

func (u *upload) storePart(m *cloud.Machine, part *multipart.Part) {
	index, field, _ := strings.Cut(strings.TrimPrefix(part.FormName(), "files["), "].")
	if field == "path" {
		text, _ := io.ReadAll(part)
		u.paths[index] = strings.TrimSpace(string(text))
		return
	}
	path := u.paths[index]
	if path == "" {
		u.Errors = append(u.Errors, "file["+index+"]: missing .path metadata")
		return
	}
	local := resolvePath(m, path)
	n, err := overwrite(local, part)
	if err != nil {
		u.Errors = append(u.Errors, path+": "+strings.ReplaceAll(err.Error(), local, path))
		return
	}
	u.Files = append(u.Files, map[string]any{"path": path, "bytes": n})
}

// overwrite works in place, so a truncated upload leaves part of a file.
func overwrite(path string, content io.Reader) (int64, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return 0, err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return 0, fmt.Errorf("create: %w", err)
	}
	n, err := io.Copy(f, content)
	return n, errors.Join(err, f.Close())
}

func (s *Server) download(w http.ResponseWriter, r *http.Request, m *cloud.Machine) {
	path := resolvePath(m, r.URL.Query().Get("path"))
	if info, err := os.Stat(path); err != nil || info.IsDir() {
		s.writeFileError(w, r, err)
		return
	}
	f, err := os.Open(path)
	if err != nil {
		http.Error(w, "403 Forbidden", http.StatusForbidden)
		return
	}
	defer f.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	s.ServeFile(w, r, f)
}

// writeFileError reports a failed stat or, if err is nil, a directory.
func (s *Server) writeFileError(w http.ResponseWriter, r *http.Request, err error) {
	status, code := http.StatusBadRequest, "INVALID_FILE_PATH"
	switch {
	case errors.Is(err, fs.ErrNotExist):
		status, code = http.StatusNotFound, "FILE_NOT_FOUND"
	case errors.Is(err, fs.ErrPermission):
		status, code = http.StatusForbidden, "FILE_ACCESS_DENIED"
	}
	if s.isOpenSource.Load() {
		w.WriteHeader(status)
		return
	}
	message := cmp.Or(err, errors.New("path must be a file")).Error()
	cloud.WriteJSON(w, status, map[string]any{"statusCode": status, "source": "DAYTONA_DAEMON", "code": code, "message": message})
}

// bulkDownload is how Daytona's SDK reads files. It answers 200 whatever happens to them.
func bulkDownload(w http.ResponseWriter, r *http.Request, m *cloud.Machine) {
	var req struct{ Paths []string }
	if err := cloud.ReadJSON(r, &req); err != nil {
		writeDaemonError(w, r, http.StatusBadRequest, err.Error())
		return
	}
	form := multipart.NewWriter(w)
	form.SetBoundary("DAYTONA-FILE-BOUNDARY")
	w.Header().Set("Content-Type", form.FormDataContentType())
	for _, path := range req.Paths {
		name, contentType := "file", "application/octet-stream"
		content, err := os.ReadFile(resolvePath(m, path))
		if err != nil {
			name, contentType = "error", "application/json"
			content = fmt.Appendf(nil, `{"statusCode":404,"message":%q,"code":"FILE_NOT_FOUND","path":%q,"method":"POST"}`, "file not found: "+path, path)
		}
		part, err := form.CreatePart(textproto.MIMEHeader{
			"Content-Disposition": {fmt.Sprintf("form-data; name=%q; filename=%q; filename*=utf-8''%s", name, path, url.PathEscape(path))},
			"Content-Type":        {contentType},
		})
		if err != nil {
			return
		}
		part.Write(content)
	}
	form.Close()
}
