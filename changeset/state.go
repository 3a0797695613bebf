package changeset

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rfb/rfb/internal/filetree"
)

// A gitMode is a file's type and executable bit, as a patch writes them.
type gitMode string

const (
	modeAbsent     gitMode = ""
	modeRegular    gitMode = "100644"
	modeExecutable gitMode = "100755"
	modeSymlink    gitMode = "120000"
)

// convertMode returns modeAbsent for a directory or a special file.
func convertMode(mode fs.FileMode) gitMode {
	switch {
	case mode.Type() == fs.ModeSymlink:
		return modeSymlink
	case !mode.IsRegular():
		return modeAbsent
	case mode&0o100 != 0:
		return modeExecutable
	}
	return modeRegular
}

func (m gitMode) isFile() bool { return m == modeRegular || m == modeExecutable }

// A fileState identifies a version of a file. A symlink's contents are its target.
// The zero value is an absent file.
type fileState struct {
	Mode   gitMode    `json:"mode"`
	Size   int64      `json:"size"`
	SHA256 string     `json:"sha256"`
	BlobID string     `json:"gitBlob"` // a binary patch needs it in place of the old contents
	Link   byteString `json:"link,omitempty"`
}

func (s fileState) isValid() bool {
	if s.Mode == modeSymlink {
		return s.Link != "" && s == describeSymlink(string(s.Link))
	}
	isHex := strings.Trim(s.SHA256+s.BlobID, "0123456789abcdef") == ""
	return s.Mode.isFile() && s.Size >= 0 && s.Link == "" && isHex && len(s.SHA256) == 2*sha256.Size && len(s.BlobID) == 2*sha1.Size
}

var copyBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// hashContents copies size bytes from src to dst, and returns their state.
func hashContents(dst io.Writer, src io.Reader, mode gitMode, size int64) (fileState, error) {
	contentHash, blobHash := sha256.New(), sha1.New()
	fmt.Fprintf(blobHash, "blob %d\x00", size)
	buffer := copyBuffers.Get().(*[64 << 10]byte)
	defer copyBuffers.Put(buffer)
	copied, err := io.CopyBuffer(io.MultiWriter(dst, contentHash, blobHash), io.LimitReader(src, size), buffer[:])
	if err == nil && copied < size {
		err = io.ErrUnexpectedEOF
	}
	return fileState{Mode: mode, Size: size, SHA256: hex.EncodeToString(contentHash.Sum(nil)), BlobID: hex.EncodeToString(blobHash.Sum(nil))}, err
}

func describeSymlink(target string) fileState {
	state, _ := hashContents(io.Discard, strings.NewReader(target), modeSymlink, int64(len(target)))
	state.Link = byteString(target)
	return state
}

// readLocalFile returns the state of name, and copies a regular file's contents to dst.
func readLocalFile(root *os.Root, name string, dst io.Writer) (fileState, error) {
	info, err := root.Lstat(name)
	if err != nil {
		return fileState{}, err
	}
	switch convertMode(info.Mode()) {
	case modeAbsent:
		return fileState{}, nil
	case modeSymlink:
		target, err := filetree.RootFS{Root: root}.ReadLink(name)
		if err != nil {
			return fileState{}, err
		}
		return describeSymlink(target), nil
	}
	file, err := root.Open(name)
	if err != nil {
		return fileState{}, err
	}
	defer file.Close()
	state, err := hashContents(dst, file, convertMode(info.Mode()), info.Size())
	if err != nil {
		return fileState{}, fmt.Errorf("reading %q: %w", name, err)
	}
	return state, nil
}

// hasGitSegment reports whether a segment of name resolves to .git. Git also splits at backslashes.
func hasGitSegment(name string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(name, func(r rune) bool { return r == '/' || r == '\\' }), filetree.IsGitDirName)
}

// runConcurrently calls do for each index below count, until one fails, and returns the first error.
func runConcurrently(count int, do func(index int) error) error {
	const maxWorkerCount = 8
	var nextIndex atomic.Int64
	var firstErr error
	var once sync.Once
	var workers sync.WaitGroup
	for range min(count, maxWorkerCount) {
		workers.Go(func() {
			for index := int(nextIndex.Add(1)) - 1; index < count; index = int(nextIndex.Add(1)) - 1 {
				if err := do(index); err != nil {
					once.Do(func() { firstErr = err })
					nextIndex.Store(int64(count))
				}
			}
		})
	}
	workers.Wait()
	return firstErr
}
