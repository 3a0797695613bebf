package guests

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

// resolve applies the agent's one rule for a path or a working directory.
func (c agentConn) resolve(req request, key string) (string, error) {
	name := req.getText(key, ".")
	outside := path.IsAbs(name) && trimWorkspace(name) == name
	drive := len(name) > 1 && name[1] == ':'
	if name == "" || len(name) > driver.MaxPath || strings.ContainsAny(name, "\x00\\") || hasParentSegment(name) || outside || drive {
		return "", errors.New("invalid guest path")
	}
	hostPath, ok := c.resolveInWorkspace(trimWorkspace(name))
	if !ok {
		return "", errors.New("guest path escapes workspace")
	}
	return hostPath, nil
}

// getLimit returns a field that defaults to its maximum.
func (r request) getLimit(key string, maxValue int64) (int64, error) {
	n := r.getNumber(key, maxValue)
	if n == 0 || n > maxValue {
		return 0, errors.New("guest result limit exceeded")
	}
	return n, nil
}

func (c agentConn) runFileAction(action string, req request) ([]byte, error) {
	name, err := c.resolve(req, "path")
	if err != nil {
		return nil, err
	}
	switch action {
	case "ls":
		return encodeResult(runAgentLs(name, req))
	case "read":
		limit, err := req.getLimit("max_bytes", driver.MaxChunk)
		if err != nil {
			return nil, err
		}
		return readRange(name, req.getNumber("offset", 0), limit)
	case "write":
		return c.writeFile(name, req)
	}
	return encodeResult(c.search(action, name, req))
}

func runAgentLs(dir string, req request) (object, error) {
	limit, err := req.getLimit("max_results", driver.MaxResults)
	if err != nil {
		return nil, err
	}
	infos, err := readDir(dir)
	count := int64(len(infos))
	infos = infos[:min(count, 2*limit+1)] // so a truncated list is an arbitrary subset
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	entries := []object{}
	for _, info := range infos[:min(count, limit)] {
		entries = append(entries, buildDirEntry(info, info.Mode().IsRegular()))
	}
	return object{"entries": entries, "truncated": count > limit}, err
}

func (c agentConn) search(action, root string, req request) (object, error) {
	pattern := req.getText("pattern", "")
	if !req.getValue("pattern").IsString() {
		return nil, errors.New("pattern must be a string")
	}
	if pattern == "" || len(pattern) > driver.MaxPattern || strings.Contains(pattern, "\x00") {
		return nil, errors.New("invalid guest pattern")
	}
	limit, err := req.getLimit("max_results", driver.MaxResults)
	if err != nil {
		return nil, err
	}
	if action == "grep" {
		budget, err := req.getLimit("max_bytes", driver.MaxChunk)
		if err != nil {
			return nil, err
		}
		return runAgentGrep(root, pattern, int(limit), int(budget))
	}
	if c.Old && !strings.Contains(pattern, "*") {
		pattern = "*" + pattern + "*"
	}
	matchesEntry := compileGlob(pattern)
	return find(root, limit, func(info fs.FileInfo) bool { return matchesEntry(info.Name()) })
}

// runAgentGrep stops at limit matches, or when one file's matches take budget bytes of JSON.
func runAgentGrep(root, pattern string, limit, budget int) (object, error) {
	matches := []object{}
	err := walk(root, "", readDir, func(name string, info fs.FileInfo) error {
		number, spent := 0, 0
		for line := range bytes.Lines(readSearchable(filepath.Join(root, name), info)) {
			if number++; !bytes.Contains(line, []byte(pattern)) {
				continue
			}
			match := object{"path": name, "line": number, "text": string(line)}
			if spent += len(marshal(match)); spent <= budget || len(matches) == 0 {
				matches = append(matches, match)
			}
			if spent >= budget || len(matches) >= limit {
				return fs.SkipAll
			}
		}
		return nil
	})
	if err != nil && err != fs.SkipAll {
		return nil, err
	}
	return object{"matches": matches, "truncated": err != nil}, nil
}

func (c agentConn) writeFile(name string, req request) ([]byte, error) {
	value := req.getValue("data")
	if value == nil {
		value = req.getValue("content")
	}
	data, err := value.AppendTo(nil)
	switch {
	case value == nil:
		return nil, errNoData
	case err != nil || !value.IsPresent():
		return nil, errors.New("data must be bytes or string")
	case len(data) > driver.MaxChunk:
		return nil, errors.New("payload too large")
	}
	flag := os.O_TRUNC
	if req.getValue("append").IsTrue() {
		flag = os.O_APPEND
	}
	if err := store(name, flag, data); err != nil {
		return nil, err
	}
	return c.finishWrite(name, req, len(data))
}
