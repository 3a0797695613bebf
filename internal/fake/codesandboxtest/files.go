package codesandboxtest

import (
	"errors"
	"os"

	"github.com/rfb/rfb/internal/msgpack"
)

// maxFileSize is an assumed limit, low enough that a client must transfer large files in chunks.
const maxFileSize = 8 << 20

// handleFileRequest serves the fs methods. Writing does not create parent directories.
func (r *request) handleFileRequest() (msgpack.Map, error) {
	path := r.vm.ResolvePath(r.params.GetString("path"))
	switch r.method {
	case "fs/writeFile":
		content, isBinary := r.params["content"].([]byte)
		if !isBinary || len(content) > maxFileSize {
			return nil, errors.New("the content is not bin, or is too long")
		}
		return nil, os.WriteFile(path, content, 0o644)
	case "fs/mkdir":
		return nil, os.MkdirAll(path, 0o755)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case r.method == "fs/remove" && r.params["recursive"] == true:
		return nil, os.RemoveAll(path)
	case r.method == "fs/remove":
		return nil, os.Remove(path)
	case r.method == "fs/stat":
		stat := msgpack.Map{"type": 0, "isSymlink": false, "size": info.Size(), "mtime": float64(info.ModTime().UnixMilli())}
		if info.IsDir() {
			stat["type"] = 1
		}
		return stat, nil
	case info.Size() > maxFileSize:
		return nil, errors.New("the file is too long")
	case r.ConsumeTruncation():
		r.fault = LoseReply
	}
	content, err := os.ReadFile(path)
	return msgpack.Map{"content": content}, err
}
