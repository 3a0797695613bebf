package daytonatest

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/dockerfile"
	"github.com/rfb/rfb/internal/fake/cloud"
)

type buildInfo struct {
	DockerfileContent string
	ContextHashes     []string
}

// An image is the result of a build. The fake runs no instruction but ENV.
type image struct {
	env     map[string]string
	failure string
}

// build keeps the log under id. Like Daytona, it builds the same input only once.
func (s *Server) build(id, name string, info buildInfo) *image {
	key := info.DockerfileContent + strings.Join(slices.Sorted(slices.Values(info.ContextHashes)), "")
	if cached := s.images[key]; cached != nil {
		s.logs[id] = "Image already built\n"
		return cached
	}
	record := cloud.Build{Name: name, Dockerfile: info.DockerfileContent, Files: map[string]string{}, Env: map[string]string{}}
	built := &image{env: record.Env}
	steps, err := s.evaluate(info, record)
	if err != nil {
		record.Failed, built.failure = true, err.Error()
	}
	s.logs[id] = "Building image...\n" + steps
	if s.RecordBuild(record) {
		s.images[key] = built
	} else if err == nil {
		built.failure = "process did not complete successfully: exit code: 1"
	}
	return built
}

// evaluate fills record's maps and returns a line for each step.
func (s *Server) evaluate(info buildInfo, record cloud.Build) (steps string, err error) {
	for _, hash := range info.ContextHashes {
		archive, ok := s.Store.GetObject(fmt.Sprintf("/%s/%s/%s/context.tar", bucket, organization, hash))
		if !ok {
			return "", fmt.Errorf("failed to get tar from storage with hash %s", hash)
		}
		if err := cloud.ReadTar(record.Files, bytes.NewReader(archive)); err != nil {
			return "", err
		}
	}
	// Daytona extracts the context after it writes the text, so a file of this name replaces it.
	files := map[string]string{"Dockerfile": info.DockerfileContent}
	maps.Copy(files, record.Files)
	dir := s.t.TempDir()
	if err := writeFiles(dir, files); err != nil {
		return "", err
	}
	parsed, err := dockerfile.Load(filepath.Join(dir, "Dockerfile"))
	if err != nil {
		return "", err
	}
	for i, in := range parsed.Instructions {
		steps += fmt.Sprintf("#%d %s %s\n", i+1, in.Name, in.Text)
		for _, v := range in.Vars {
			if in.Name == "ENV" && !v.Value.Inherits {
				record.Env[v.Name] = v.Value.Text
			}
		}
	}
	return steps, nil
}

func writeFiles(dir string, files map[string]string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, content := range files {
		if err := root.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			return err
		}
		if err := root.WriteFile(name, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) getLogsURL(r *http.Request) any {
	id := r.PathValue("id")
	snap, box := s.findSnapshot(id), s.findSandbox(id)
	if s.logs[id] == "" || snap != nil && snap.State == "pending" || box != nil && box.State == "pending_build" {
		return newAPIError(http.StatusNotFound, "No runner is building %s", id)
	}
	return map[string]string{"url": s.ProxyURL + "/build-logs/" + id}
}

func (s *Server) serveLogs(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	io.WriteString(w, s.logs[r.PathValue("id")])
}
