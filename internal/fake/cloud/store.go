package cloud

import (
	"archive/tar"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
)

// A Store is object storage as strict as S3 about Content-Length. It belongs to
// a third party, so a request that contains the API key fails the test.
type Store struct {
	URL string         // a PUT to any path below it stores an object
	Mux *http.ServeMux // for further routes, such as a listing

	mu        sync.Mutex
	objects   map[string][]byte
	authorize func(r *http.Request, body []byte) error
}

func newStore(s *Server) *Store {
	st := &Store{Mux: http.NewServeMux(), objects: map[string][]byte{}}
	st.Mux.HandleFunc("PUT /", st.putObject)
	st.URL = s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.Key != "" && strings.Contains(fmt.Sprint(r.URL, r.Header), s.Key) {
			s.t.Errorf("cloud: object storage received the API key in %s %s", r.Method, r.URL.Path)
		}
		st.Mux.ServeHTTP(w, r)
	}))
	return st
}

// SetAuthorizer makes the store reject, with 403, a PUT for which check returns an error.
func (st *Store) SetAuthorizer(check func(r *http.Request, body []byte) error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.authorize = check
}

func (st *Store) putObject(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Content-Length") == "" {
		http.Error(w, "MissingContentLength", http.StatusLengthRequired)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, "IncompleteBody", http.StatusBadRequest)
		return
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.authorize != nil {
		if err := st.authorize(r, body); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
	}
	st.objects[r.URL.Path] = body
}

// GetObject returns what was stored at a URL path, such as "/bucket/name".
func (st *Store) GetObject(path string) (body []byte, ok bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	body, ok = st.objects[path]
	return body, ok
}

// ListPaths lists the objects' URL paths in order.
func (st *Store) ListPaths() []string {
	st.mu.Lock()
	defer st.mu.Unlock()
	return slices.Sorted(maps.Keys(st.objects))
}

// ReadTar adds the regular files of an uncompressed archive to files, in the format of Build.Files.
func ReadTar(files map[string]string, r io.Reader) error {
	archive := tar.NewReader(r)
	for {
		header, err := archive.Next()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		content, err := io.ReadAll(archive)
		if err != nil {
			return err
		}
		files[path.Clean(header.Name)] = string(content)
	}
}
