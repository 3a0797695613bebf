package changeset

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/filetree"
	"github.com/rfb/rfb/internal/ignore"
)

const baselineVersion = 1

// A Baseline records the paths, modes and hashes of a local tree. It is immutable,
// and marshals to JSON. Store it on the host: it names the local directory, from
// which GetChanges reads the old contents of changed files.
type Baseline struct{ stored storedBaseline }

type storedBaseline struct {
	Version        int                       `json:"version"`
	Dir            byteString                `json:"dir"`
	Exclude        []byteString              `json:"exclude,omitempty"`
	GitIgnore      bool                      `json:"gitIgnore,omitzero"`
	GitIgnoreFiles map[byteString]byteString `json:"gitIgnoreFiles,omitempty"` // their text, by directory
	Files          map[byteString]fileState  `json:"files"`
}

// RecordBaseline records localDir as [rfb.Sandbox.UploadDir] sends it, less .git.
// Of opts, which may be nil, Exclude and GitIgnore apply, also to the sandbox's new files.
func RecordBaseline(localDir string, opts *rfb.DirOptions) (*Baseline, error) {
	b := &Baseline{storedBaseline{Version: baselineVersion, GitIgnoreFiles: map[byteString]byteString{}, Files: map[byteString]fileState{}}}
	if opts != nil {
		b.stored.GitIgnore = opts.GitIgnore
		for _, pattern := range opts.Exclude {
			b.stored.Exclude = append(b.stored.Exclude, byteString(pattern))
		}
	}
	if err := b.recordTree(localDir); err != nil {
		return nil, wrapError("record baseline", err)
	}
	return b, nil
}

func (b *Baseline) recordTree(localDir string) error {
	root, err := os.OpenRoot(localDir)
	if err != nil {
		return err
	}
	defer root.Close()
	absoluteDir, err := filepath.Abs(localDir)
	if err != nil {
		return err
	}
	b.stored.Dir = byteString(absoluteDir)
	names, err := b.listLocalFiles(root)
	if err != nil {
		return err
	}
	states := make([]fileState, len(names))
	err = runConcurrently(len(names), func(i int) (err error) {
		if states[i], err = readLocalFile(root, names[i], io.Discard); errors.Is(err, fs.ErrNotExist) { // it vanished
			return nil
		}
		return err
	})
	for i, state := range states {
		if state.Mode != modeAbsent {
			b.stored.Files[byteString(names[i])] = state
		}
	}
	return err
}

func (b *Baseline) listLocalFiles(root *os.Root) (names []string, err error) {
	filter, err := b.newFilter()
	if err != nil {
		return nil, err
	}
	var onGitIgnore func(dir, text string)
	if b.stored.GitIgnore {
		onGitIgnore = func(dir, text string) {
			filter.AddGitIgnore(dir, text)
			b.stored.GitIgnoreFiles[byteString(dir)] = byteString(text)
		}
	}
	isIgnored := func(name string, isDir bool) bool {
		return hasGitSegment(path.Base(name)) || filter.IsIgnored(name, isDir)
	}
	err = filetree.Walk(filetree.RootFS{Root: root}, isIgnored, onGitIgnore, func(entry filetree.Entry) error {
		if convertMode(entry.Mode) != modeAbsent {
			names = append(names, entry.Name)
		}
		return nil
	})
	return names, err
}

// newFilter returns a filter without the .gitignore files.
func (b *Baseline) newFilter() (*ignore.Filter, error) {
	var patterns []string
	for _, pattern := range b.stored.Exclude {
		patterns = append(patterns, string(pattern))
	}
	exclude, err := ignore.Parse(patterns)
	if err != nil {
		return nil, fmt.Errorf("invalid Exclude: %w", err)
	}
	return &ignore.Filter{Exclude: exclude}, nil
}

func (b *Baseline) getState(name string) fileState { return b.stored.Files[byteString(name)] }

// MarshalJSON implements [json.Marshaler]. The format has a version, and later releases will read it.
func (b Baseline) MarshalJSON() ([]byte, error) {
	return json.Marshal(b.stored, json.Deterministic(true))
}

// UnmarshalJSON implements [json.Unmarshaler].
func (b *Baseline) UnmarshalJSON(data []byte) error {
	var stored storedBaseline
	err := json.Unmarshal(data, &stored)
	switch {
	case string(data) == "null":
		return nil
	case stored.Version > baselineVersion || err == nil && stored.Version != baselineVersion:
		err = fmt.Errorf("version is %d, expected %d", stored.Version, baselineVersion)
	case err == nil:
		err = stored.checkFiles()
	}
	if err == nil {
		b.stored = stored
	}
	return wrapError("decode baseline", err)
}

func (s *storedBaseline) checkFiles() error {
	if s.Files == nil {
		return errors.New("files is missing")
	}
	for name, state := range s.Files {
		if !filetree.IsLocalPath(string(name)) || hasGitSegment(string(name)) {
			return fmt.Errorf("the path %.200q is outside the tree or in .git", name)
		}
		if !state.isValid() {
			return fmt.Errorf("the mode, size or hash of %.200q is invalid", name)
		}
	}
	return nil
}

// A byteString is stored with Go's escapes, because JSON cannot hold invalid UTF-8.
type byteString string

func (s byteString) MarshalText() ([]byte, error) {
	quoted := strconv.AppendQuote(nil, string(s))
	return quoted[1 : len(quoted)-1], nil
}

func (s *byteString) UnmarshalText(text []byte) error {
	unquoted, err := strconv.Unquote(`"` + string(text) + `"`)
	if err != nil {
		return fmt.Errorf("invalid escape in %.200q", text)
	}
	*s = byteString(unquoted)
	return nil
}
