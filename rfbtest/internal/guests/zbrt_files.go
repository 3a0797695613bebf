package guests

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/zbrt"
)

const defaultResults = 100

// getMaxChunk returns the size limit of one read or write.
func (c *zbrtConn) getMaxChunk() int64 {
	if c.Old {
		return 512 << 10
	}
	return driver.MaxChunk
}

func (c *zbrtConn) resolve(name string) (string, error) {
	name = trimWorkspace(name)
	hostPath, ok := c.resolveInWorkspace(name)
	if !ok || path.IsAbs(name) || hasParentSegment(name) {
		return "", errors.New("path escapes allowed root")
	}
	return hostPath, nil
}

func (c *zbrtConn) handleFs(payload []byte) ([]byte, error) {
	var call zbrt.Fs
	if call.Decode(payload) != nil {
		return nil, newPayloadError("Fs")
	}
	req, err := parseRequest(call.JSON)
	op := fsOps[call.Op]
	switch {
	case c.cancelTurn != nil:
		return nil, errors.New("turn in progress; filesystem RPC unavailable")
	case err != nil:
		return nil, fmt.Errorf("%w: %w", newPayloadError("Fs"), err)
	case op == "":
		return nil, errors.New("unsupported Fs opcode")
	}
	name, err := c.resolve(call.Path)
	switch {
	case err != nil:
		return nil, err
	case op == "ls":
		return encodeResult(runZBRTLs(name, req.getNumber("max_results", defaultResults)))
	case op == "read":
		limit := req.getNumber("max_bytes", c.getMaxChunk())
		if limit == 0 || limit > c.getMaxChunk() {
			return nil, errors.New("invalid max_bytes")
		}
		return readRange(name, req.getNumber("offset", 0), limit)
	case op == "write":
		return c.writeFile(name, req)
	case !req.getValue("pattern").IsString():
		return nil, errors.New("pattern is required")
	case op == "find":
		return encodeResult(c.find(name, req))
	}
	return marshal(runZBRTGrep(name, trimWorkspace(call.Path), req)), nil
}

func runZBRTLs(dir string, limit int64) (object, error) {
	infos, err := readDir(dir)
	entries := []object{}
	for _, info := range infos[:min(int64(len(infos)), limit)] {
		entries = append(entries, buildDirEntry(info, true))
	}
	return object{"entries": entries, "truncated": len(infos) > len(entries)}, err
}

func (c *zbrtConn) find(root string, req request) (object, error) {
	pattern, limit := req.getText("pattern", ""), req.getNumber("max_results", defaultResults)
	if !c.Old {
		matchesEntry := compileGlob(pattern)
		return find(root, limit, func(info fs.FileInfo) bool { return info.Mode().Type() != fs.ModeSymlink && matchesEntry(info.Name()) })
	}
	result, err := find(root, limit, func(info fs.FileInfo) bool { return strings.Contains(info.Name(), pattern) })
	return object{"matches": result["matches"], "truncated": false}, err
}

// runZBRTGrep searches a file or a tree. Its byte limit is on what it scans, and only that sets truncated.
func runZBRTGrep(root, given string, req request) object {
	pattern, limit := req.getText("pattern", ""), req.getNumber("max_results", defaultResults)
	budget := req.getNumber("max_bytes", math.MaxUint32)
	matches, truncated := []object{}, false
	scan := func(hostPath, name string, info fs.FileInfo) error {
		if !info.Mode().IsRegular() {
			return nil
		}
		if budget <= 0 {
			truncated = true
			return fs.SkipAll
		}
		data, number := readSearchable(hostPath, info), 0
		budget -= int64(len(data))
		truncated = budget < 0
		for line := range strings.Lines(string(replaceInvalidUTF8(data))) {
			if text, ended := strings.CutSuffix(line, "\n"); ended {
				line = strings.TrimSuffix(text, "\r")
			}
			if number++; !strings.Contains(line, pattern) {
				continue
			}
			if matches = append(matches, object{"path": name, "line": number, "text": line}); int64(len(matches)) >= limit {
				return fs.SkipAll
			}
		}
		return nil
	}
	if info, err := os.Lstat(root); err == nil && !info.IsDir() {
		scan(root, given, info)
	} else {
		walk(root, "", readDirOrNothing, func(name string, info fs.FileInfo) error { return scan(filepath.Join(root, name), name, info) })
	}
	return object{"matches": matches, "truncated": truncated}
}

// readDirOrNothing skips a directory that has vanished, as the guest's grep does.
func readDirOrNothing(dir string) ([]fs.FileInfo, error) {
	entries, _ := readDir(dir)
	return entries, nil
}

func (c *zbrtConn) writeFile(name string, req request) ([]byte, error) {
	value, appending := req.getValue("data"), req.getValue("append")
	data, err := value.AppendTo(nil)
	switch {
	case !c.Old && appending.IsPresent() && !appending.IsTrue() && string(appending) != "false":
		return nil, errors.New("append must be a boolean")
	case len(value) == 0 || value[0] != '[':
		return nil, errNoData
	case err != nil:
		return nil, errors.New("data must be bytes in 0..=255")
	case c.Old && int64(len(data)) > c.getMaxChunk():
		return nil, errors.New("file exceeds max_event_bytes")
	case int64(len(data)) > c.getMaxChunk():
		return nil, fmt.Errorf("file exceeds the %d-byte file rpc limit", driver.MaxChunk)
	case appending.IsTrue() && !c.Old:
		err = store(name, os.O_APPEND, data)
	default:
		err = replace(name, data)
	}
	if err != nil {
		return nil, err
	}
	return c.finishWrite(name, req, len(data))
}

// replace writes through a new file, and so resets the mode.
func replace(name string, data []byte) error {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return syscall.EISDIR
	}
	temporary := name + "." + rand.Text() + ".tmp"
	defer os.Remove(temporary)
	if err := store(temporary, os.O_TRUNC, data); err != nil {
		return err
	}
	return os.Rename(temporary, name)
}
