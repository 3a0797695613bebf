package e2btest

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

func withFile(handler func(w http.ResponseWriter, r *http.Request, b *sandbox, path string)) sandboxHandler {
	return func(w http.ResponseWriter, r *http.Request, b *sandbox) {
		if user := r.URL.Query().Get("username"); !b.hasUser(user) {
			writeError(w, http.StatusUnauthorized, "error looking up user '%s': user: unknown user %[1]s", user)
			return
		}
		path := b.ResolvePath(r.URL.Query().Get("path"))
		if path == "/etc/hosts" {
			path = b.getHostsPath()
		}
		handler(w, r, b, path)
	}
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (s *Server) downloadFile(w http.ResponseWriter, r *http.Request, _ *sandbox, path string) {
	if isDir(path) {
		writeError(w, http.StatusBadRequest, "path '%s' is a directory", path)
		return
	}
	f, err := os.Open(path)
	if err != nil {
		writeError(w, http.StatusNotFound, "path '%s' does not exist", path)
		return
	}
	defer f.Close()
	if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") || r.Header.Get("Range") != "" {
		s.ServeFile(w, r, f)
		return
	}
	w.Header().Set("Content-Encoding", "gzip")
	zipper := gzip.NewWriter(w)
	defer zipper.Close()
	io.Copy(zipper, f)
}

// uploadFile writes in place, so a truncated request leaves a partial file.
func uploadFile(w http.ResponseWriter, r *http.Request, b *sandbox, path string) {
	content, err := getUploadedContent(r, b)
	if err != nil {
		writeError(w, http.StatusBadRequest, "%v", err)
		return
	}
	if isDir(path) {
		writeError(w, http.StatusBadRequest, "path is a directory: %s", path)
		return
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		writeError(w, http.StatusInternalServerError, "error ensuring directories: path is a file: %s", filepath.Dir(path))
		return
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err == nil {
		defer f.Close()
		_, err = io.Copy(f, content)
	}
	if err != nil {
		writeError(w, http.StatusInternalServerError, "error writing file: %v", err)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	json.NewEncoder(w).Encode([]object{{"name": filepath.Base(path), "path": path, "type": "file"}})
}

func getUploadedContent(r *http.Request, b *sandbox) (io.Reader, error) {
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if kind == "application/octet-stream" && !b.isOlderThan("0.5.7") {
		return r.Body, nil
	}
	form, err := r.MultipartReader()
	if err != nil {
		return nil, fmt.Errorf("unsupported content type: %s, expected multipart/form-data or application/octet-stream", kind)
	}
	for {
		if part, err := form.NextPart(); err != nil || part.FormName() == "file" {
			return part, err
		}
	}
}

func makeDir(b *sandbox, c call) (object, *rpcError) {
	path := b.ResolvePath(c.Path)
	if isDir(path) {
		return nil, newRPCError("already_exists", "directory already exists: %s", path)
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return nil, newRPCError("invalid_argument", "path already exists but it is not a directory: %s", path)
	}
	return object{"entry": object{"name": filepath.Base(path), "type": "FILE_TYPE_DIRECTORY", "path": path}}, nil
}

// removePath is restricted to the sandbox's home, since the rest of its file system is the host's.
func removePath(b *sandbox, c call) (object, *rpcError) {
	path := b.ResolvePath(c.Path)
	if !strings.HasPrefix(path, b.Dir+string(filepath.Separator)) {
		return nil, newRPCError("invalid_argument", "the fake removes nothing outside %s", b.Dir)
	}
	if err := os.RemoveAll(path); err != nil {
		return nil, newRPCError("internal", "error removing file or directory: %v", err)
	}
	return object{}, nil
}
