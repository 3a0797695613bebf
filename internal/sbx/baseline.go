package sbx

import (
	"bytes"
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/changeset"
)

const (
	baselineHeader     = "sbx-baseline 1\n"
	baselineFilePrefix = ".sbx-baseline-"
	maxBaselineBytes   = 64 << 20 // about 400,000 files
	keyBytes           = 32
)

// An uploadRecord is what diff and apply need to know about an upload.
type uploadRecord struct {
	RemotePath []byte              `json:"remotePath"` // as typed; it need not be UTF-8
	Baseline   *changeset.Baseline `json:"baseline"`
}

// A baselineFile stores the uploadRecord of one local directory in a sandbox, so that forks
// inherit it and it is deleted with the sandbox. Its name and cipher key derive from the
// user's key and the directory's path, so a guest cannot read, alter or substitute it.
type baselineFile struct {
	sandbox *rfb.Sandbox
	path    string
	cipher  cipher.AEAD
}

var errMinimalImage = errors.New("diff and apply are unsupported on a minimal image")

// openBaselineFile takes the real path of localDir. The file need not exist.
func (a *app) openBaselineFile(ctx context.Context, sb *rfb.Sandbox, userKey []byte, localDir string) (*baselineFile, error) {
	const nameBytes = 16
	if a.provider.hasMinimalImages {
		if capabilities, err := sb.GetCapabilities(ctx); err != nil || !capabilities.Jobs {
			return nil, cmp.Or(err, errMinimalImage)
		}
	}
	tempDir, err := queryPath(ctx, sb, `printf %s "${TMPDIR:-/tmp}"`)
	if err != nil {
		return nil, err
	}
	derived, err := hkdf.Key(sha256.New, userKey, nil, localDir, keyBytes+nameBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived[:keyBytes])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &baselineFile{sb, tempDir + "/" + baselineFilePrefix + hex.EncodeToString(derived[keyBytes:]), aead}, err
}

func (f *baselineFile) writeRecord(ctx context.Context, record *uploadRecord) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	data := f.cipher.Seal([]byte(baselineHeader), nil, text, []byte(baselineHeader))
	if len(data) > maxBaselineBytes {
		return errBaselineTooLarge
	}
	_, err = f.sandbox.Upload(ctx, f.path, bytes.NewReader(data), &rfb.WriteOptions{Mode: 0o600})
	return err
}

func (f *baselineFile) readRecord(ctx context.Context) (*uploadRecord, error) {
	var buffer baselineBuffer
	if _, err := f.sandbox.Download(ctx, f.path, &buffer); err != nil {
		return nil, err
	}
	sealed, hasHeader := bytes.CutPrefix(buffer, []byte(baselineHeader))
	if !hasHeader {
		return nil, fmt.Errorf("the baseline %s is not in format 1: a later sbx wrote it, or the sandbox modified it; upload the directory again", f.path)
	}
	text, err := f.cipher.Open(sealed[:0], nil, sealed, []byte(baselineHeader))
	if err != nil {
		return nil, fmt.Errorf("the sandbox modified the baseline %s; upload the directory again", f.path)
	}
	record := new(uploadRecord)
	return record, json.Unmarshal(text, record)
}

var errBaselineTooLarge = fmt.Errorf("the baseline exceeds %d MiB", maxBaselineBytes>>20)

// A baselineBuffer is a Writer that accepts at most maxBaselineBytes.
type baselineBuffer []byte

func (b *baselineBuffer) Write(data []byte) (int, error) {
	if len(*b)+len(data) > maxBaselineBytes {
		return 0, errBaselineTooLarge
	}
	*b = append(*b, data...)
	return len(data), nil
}

// loadUserKey returns the key that authenticates this user's baselines, and creates it on first use.
func loadUserKey() ([]byte, error) {
	stateDir := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(stateDir) {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, err
		}
		stateDir = filepath.Join(home, ".local", "state")
	}
	path := filepath.Join(stateDir, "rfb", "sbx", "baseline-key-1")
	key, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createUserKey(path); err == nil || errors.Is(err, fs.ErrExist) {
			key, err = os.ReadFile(path)
		}
	}
	if err == nil && len(key) != keyBytes {
		err = fmt.Errorf("%s has %d bytes, expected %d; delete it", path, len(key), keyBytes)
	}
	return key, err
}

// createUserKey links a complete file into place, so that concurrent processes agree on one key.
func createUserKey(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".key-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	key := make([]byte, keyBytes)
	rand.Read(key)
	_, err = file.Write(key)
	if err = cmp.Or(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Link(file.Name(), path)
}
