package shell

import (
	"bytes"
	"io/fs"
	"iter"
	"maps"
	"path"
	"slices"

	"github.com/rfb/rfb/internal/driver"
)

// maxPlanLineBytes keeps the arguments of one line of a plan within Linux's limit.
const maxPlanLineBytes = 64 << 10

// buildPlan returns the script that merges the extracted archive into its destination.
func (a *treeArchive) buildPlan() []byte {
	var plan planBuilder
	if a.isFirst {
		for dir, names := range groupByDir(a.entries) {
			if a.hasEntries[dir] {
				plan.addCalls([]string{"check_dir", "./" + dir}, names)
			} else {
				plan.addCall("check_empty_dir", "./"+dir)
			}
		}
	}
	if a.isFirst && a.KeepMetadata && a.DirMode != 0 {
		plan.addCall("set_new_dir_mode", formatMode(a.DirMode|0o700)) // the archives are staged in it
	}
	if file := a.largeFile; file != nil {
		plan.addCall("adopt_file", "./"+file.Name, formatInt(file.Size), formatMode(a.getPermissions(*file)))
	}
	if a.KeepMetadata {
		plan.addPathCalls("unlock_dirs", a.members, fs.ModeDir)
	} else {
		plan.addPathCalls("keep_private_modes", a.members, 0)
	}
	if a.setsOwner {
		plan.addCall("set_owner")
	}
	for dir, names := range groupByDir(a.members) {
		plan.addCalls([]string{"merge_dir", "./" + dir}, names)
	}
	if a.isLast && a.KeepMetadata {
		for _, name := range slices.Sorted(maps.Keys(a.dirs)) {
			if dir := a.dirs[name]; !a.hasEntries[name] {
				plan.addCall("set_empty_dir_metadata", "./"+name, formatMode(dir.Mode), formatInt(getModTime(dir).Unix()))
			}
		}
		if len(a.hasEntries) > 1 { // BusyBox rejects an empty archive
			plan.addCall("set_dir_metadata")
		}
	}
	return plan.Bytes()
}

// groupByDir yields "." and each directory of entries, parents first, with the base names of its other entries.
func groupByDir(entries []driver.FileInfo) iter.Seq2[string, []string] {
	dirs, names := []string{"."}, map[string][]string{}
	for _, entry := range entries {
		if parent := path.Dir(entry.Name); entry.Mode.IsDir() {
			dirs = append(dirs, entry.Name)
		} else {
			names[parent] = append(names[parent], "./"+path.Base(entry.Name))
		}
	}
	return func(yield func(string, []string) bool) {
		for _, dir := range dirs {
			if !yield(dir, names[dir]) {
				return
			}
		}
	}
}

type planBuilder struct{ bytes.Buffer }

func (p *planBuilder) addCall(words ...string) { p.WriteString(Quote(words...) + "\n") }

// addCalls passes args to the call that prefix starts, in one line or several.
func (p *planBuilder) addCalls(prefix, args []string) {
	start, size := 0, 0
	for i, arg := range args {
		if size += len(arg) + 9; size > maxPlanLineBytes { // with a NUL and a pointer
			p.addCall(slices.Concat(prefix, args[start:i])...)
			start, size = i, len(arg)
		}
	}
	p.addCall(slices.Concat(prefix, args[start:])...)
}

// addPathCalls passes the entries of fileType, if there are any, to function.
func (p *planBuilder) addPathCalls(function string, entries []driver.FileInfo, fileType fs.FileMode) {
	var paths []string
	for _, entry := range entries {
		if entry.Mode.Type() == fileType {
			paths = append(paths, "./"+entry.Name)
		}
	}
	if len(paths) > 0 {
		p.addCalls([]string{function}, paths)
	}
}
