package shell

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// DecodeListing returns the sorted entries in the output of list.sh, given the error of reading it.
func DecodeListing(text string, opts driver.ListOptions, err error) ([]driver.FileInfo, error) {
	if isFatal(err) {
		return nil, err
	}
	files, rest := parseListing(text)
	if rest != "" && err == nil {
		return nil, driver.NewDecodeError("the guest's listing is malformed at %.100q", rest)
	}
	for _, file := range files {
		if !driver.IsLocalPath(file.Name) || !opts.Recursive && strings.Contains(file.Name, "/") {
			return nil, driver.NewDecodeError("the guest listed %.100q, which is not a name inside the directory", file.Name)
		}
	}
	slices.SortFunc(files, func(a, b driver.FileInfo) int { return strings.Compare(a.Name, b.Name) })
	// A concurrent rename can list an entry twice, and a removal can hide a symlink's target.
	files = slices.CompactFunc(files, func(a, b driver.FileInfo) bool { return a.Name == b.Name })
	dirs := map[string]bool{".": true}
	return slices.DeleteFunc(files, func(file driver.FileInfo) bool {
		// An entry's directory has vanished, unless the search omitted all directories.
		isOrphan := len(opts.ContainsAny) == 0 && !dirs[path.Dir(file.Name)]
		if isOrphan || file.Mode.Type() == fs.ModeSymlink && file.Link == "" {
			return true
		}
		if file.Mode.IsDir() {
			dirs[file.Name] = true
		}
		return false
	}), err
}

// parseListing returns the files that text describes, and what it could not parse.
func parseListing(text string) (files []driver.FileInfo, rest string) {
	targets := map[string]string{}
	for text != "" {
		if link, ok := strings.CutPrefix(text, "l./"); ok {
			fields := strings.SplitN(link, "\x00", 3)
			if len(fields) < 3 {
				break
			}
			targets[fields[0]], text = fields[1], fields[2]
			continue
		}
		record, rest, ended := strings.Cut(text, "//\n")
		file, ok := parseFile(record)
		if !ended || !ok {
			break
		}
		files, text = append(files, file), rest
	}
	for i := range files {
		files[i].Link = targets[files[i].Name]
	}
	return files, text
}

func parseFile(record string) (driver.FileInfo, bool) {
	metadata, name, _ := strings.Cut(record, " ./")
	file, isValid := parseMetadata(strings.SplitN(metadata, " ", 3))
	file.Name = name
	return file, isValid && name != ""
}

// parseMetadata parses the output of stat's "%f %s %.9Y".
func parseMetadata(fields []string) (driver.FileInfo, bool) {
	if len(fields) != 3 {
		return driver.FileInfo{}, false
	}
	mode, modeErr := strconv.ParseUint(fields[0], 16, 16)
	size, sizeErr := strconv.ParseUint(fields[1], 10, 63)
	integer, fraction, _ := strings.Cut(fields[2], ".") // BusyBox gives no fraction
	seconds, timeErr := strconv.ParseInt(integer, 10, 64)
	nanos, _ := strconv.ParseInt(fraction, 10, 32)
	if strings.HasPrefix(integer, "-") {
		nanos = -nanos
	}
	file := driver.FileInfo{Size: int64(size), Mode: ConvertFileMode(mode), ModTime: time.Unix(seconds, nanos)}
	return file, modeErr == nil && sizeErr == nil && timeErr == nil
}

// specialBits are the bits of a Unix mode between its type and its permissions.
var specialBits = map[uint64]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky}

// fileTypes maps the top four bits of a Unix mode.
var fileTypes = map[uint64]fs.FileMode{
	0o01: fs.ModeNamedPipe,
	0o02: fs.ModeDevice | fs.ModeCharDevice,
	0o04: fs.ModeDir,
	0o06: fs.ModeDevice,
	0o10: 0,
	0o12: fs.ModeSymlink,
	0o14: fs.ModeSocket,
}

func ConvertFileMode(bits uint64) fs.FileMode {
	mode, known := fileTypes[bits>>12]
	if !known {
		mode = fs.ModeIrregular
	}
	for bit, flag := range specialBits {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return mode | fs.FileMode(bits).Perm()
}
