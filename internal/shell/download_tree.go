package shell

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/rfb/rfb/internal/driver"
)

const (
	// sizeTextBytes is the space that a file's size takes in the reply of batch.sh.
	sizeTextBytes = 8
	// maxRawBatchFiles keeps the versions of a batch within any reply.
	maxRawBatchFiles = 64
)

// A batch is a run of files that are read together, into memory.
type batch struct {
	files []driver.FileInfo
	// contents has an element for each file. It is nil for one that must be
	// downloaded on its own, because it is large, unreadable or has changed.
	contents [][]byte
}

// DownloadTree implements driver.FileSystem.
func (s *Shell) DownloadTree(ctx context.Context, dir string, files []driver.FileInfo, save func(driver.FileInfo, io.Reader) error) error {
	operand := s.formatPath(dir)
	groups := groupFiles(files, s.getInputCapacity(batchScript, operand), maxOutputChunkBytes)
	return driver.RunOrdered(ctx, int64(len(groups)), func(ctx context.Context, i int64) (batch, error) {
		contents, err := s.readBatch(ctx, operand, groups[i])
		return batch{groups[i], contents}, err
	}, func(read batch) (err error) {
		for i, file := range read.files {
			if read.contents[i] != nil {
				err = save(file, bytes.NewReader(read.contents[i]))
			} else {
				err = driver.StreamFile(ctx, s.Download, dir+"/"+file.Name, file, save)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// groupFiles splits files into runs whose names fit in requestBytes and whose contents fit in replyBytes.
func groupFiles(files []driver.FileInfo, requestBytes, replyBytes int) (groups [][]driver.FileInfo) {
	start, request, reply := 0, 0, 0
	for i, file := range files {
		name, content := len("./\x00")+len(file.Name), sizeTextBytes+int(min(file.Size, int64(replyBytes)))
		if i > start && (request+name > requestBytes || reply+content > replyBytes) {
			groups, start, request, reply = append(groups, files[start:i]), i, 0, 0
		}
		request, reply = request+name, reply+content
	}
	if start < len(files) {
		groups = append(groups, files[start:])
	}
	return groups
}

// readBatch returns the contents of a batch. Where replies are small, a few
// medium files take fewer commands through GetFile.
func (s *Shell) readBatch(ctx context.Context, dir string, files []driver.FileInfo) (contents [][]byte, err error) {
	if files[0].Size > maxOutputChunkBytes-sizeTextBytes {
		return make([][]byte, len(files)), nil
	}
	groups := groupFiles(files, maxInputChunkBytes, s.getOutputCapacity())
	if len(files) <= maxRawBatchFiles && (len(groups) > 2 || !s.fitsInReply(files[0])) {
		if contents, err := s.readRawBatch(ctx, dir, files); contents != nil || err != nil {
			return contents, err
		}
	}
	for _, group := range groups {
		read, err := s.readInlineBatch(ctx, dir, group)
		if err != nil {
			return nil, err
		}
		contents = append(contents, read...)
	}
	return contents, nil
}

func (s *Shell) fitsInReply(file driver.FileInfo) bool {
	return file.Size <= int64(s.getOutputCapacity()-sizeTextBytes)
}

func (s *Shell) callBatch(ctx context.Context, dir, total string, files []driver.FileInfo) (*reply, error) {
	var names []byte
	for _, file := range files {
		names = append(append(append(names, "./"...), file.Name...), 0)
	}
	return s.callWithRetry(ctx, batchScript, callTimeout, append([]string{dir, total}, encodeArguments(names)...)...)
}

// readInlineBatch reads files in one call. If one of them has changed, it bisects the batch.
func (s *Shell) readInlineBatch(ctx context.Context, dir string, files []driver.FileInfo) ([][]byte, error) {
	contents := make([][]byte, len(files))
	if !s.fitsInReply(files[0]) {
		return contents, nil
	}
	var total int64
	var sizes strings.Builder
	for _, file := range files {
		total += file.Size
		sizes.WriteString(formatInt(file.Size) + "\n")
	}
	reply, err := s.callBatch(ctx, dir, formatInt(total), files)
	if err != nil {
		return nil, err
	}
	data := append([]byte{}, reply.sections["data"].data...)
	if reply.messages == "" && int64(len(data)) == total && string(reply.sections["sizes"].data) == sizes.String() {
		for i, file := range files {
			contents[i], data = data[:file.Size], data[file.Size:]
		}
		return contents, nil
	}
	if len(files) == 1 {
		return contents, nil
	}
	front, err := s.readInlineBatch(ctx, dir, files[:len(files)/2])
	if err != nil {
		return nil, err
	}
	back, err := s.readInlineBatch(ctx, dir, files[len(files)/2:])
	return append(front, back...), err
}

// readRawBatch reads files through GetFile, between two listings of their
// versions. It returns nil if that is not possible or a file has changed.
func (s *Shell) readRawBatch(ctx context.Context, dir string, files []driver.FileInfo) (contents [][]byte, _ error) {
	if s.config.GetFile == nil {
		return nil, nil
	}
	before, err := s.callBatch(ctx, dir, "", files)
	if err != nil {
		return nil, err
	}
	versions := strings.Split(string(before.sections["versions"].data), "\n")
	for i, file := range files {
		if i >= len(versions) || !strings.HasPrefix(versions[i], formatInt(file.Size)+" ") {
			return nil, nil
		}
		content := bytes.NewBuffer(make([]byte, 0, file.Size))
		_, err := s.getRange(ctx, dir+"/"+file.Name, 0, file.Size, content)
		if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, driver.ErrTruncated) || errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		contents = append(contents, content.Bytes())
	}
	after, err := s.callBatch(ctx, dir, "", files)
	if err != nil || !bytes.Equal(after.sections["versions"].data, before.sections["versions"].data) {
		return nil, err
	}
	return contents, nil
}
