package sbx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/rfb/rfb/agenttools"
	"github.com/rfb/rfb/changeset"
)

const (
	diffPageSize   = 30_000
	maxListedPaths = 200
)

// getChanges returns a sandbox's changes at or below paths, or all of them for none.
func (p *sandboxPool) getChanges(ctx context.Context, entry *poolEntry, paths []string) (*changeset.Changes, error) {
	changes, err := entry.baseline.Load().GetChanges(ctx, entry.sandbox, p.remoteDir)
	if err != nil || len(paths) == 0 {
		return changes, err
	}
	isBelow := func(change changeset.Change, dir string) bool {
		dir = path.Clean(dir)
		return dir == "." || strings.HasPrefix(change.Path+"/", dir+"/")
	}
	for _, dir := range paths {
		if !slices.ContainsFunc(changes.Files, func(change changeset.Change) bool { return isBelow(change, dir) }) {
			changes.Close()
			return nil, fmt.Errorf("no change is at or below %.200q; paths are relative to the workspace", dir)
		}
	}
	changes.Files = slices.DeleteFunc(changes.Files, func(change changeset.Change) bool {
		return !slices.ContainsFunc(paths, func(dir string) bool { return isBelow(change, dir) })
	})
	return changes, nil
}

func summarizeChanges(changes *changeset.Changes) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d changed file(s)\n", len(changes.Files))
	for _, change := range changes.Files[:min(len(changes.Files), maxListedPaths)] {
		fmt.Fprintf(&text, "%s %.200q\n", change.Kind, change.Path)
	}
	for _, skipped := range changes.Skipped[:min(len(changes.Skipped), maxListedPaths)] {
		fmt.Fprintf(&text, "skipped %.200q: %s\n", skipped.Path, skipped.Reason)
	}
	if count := max(0, len(changes.Files)-maxListedPaths) + max(0, len(changes.Skipped)-maxListedPaths); count > 0 {
		fmt.Fprintf(&text, "[%d more paths omitted]\n", count)
	}
	return text.String()
}

func (p *sandboxPool) newDiffTool() agenttools.Tool {
	type input struct {
		Sandbox string   `json:"sandbox,omitzero" help:"The sandbox's name. Default: main."`
		Paths   []string `json:"paths,omitzero" help:"Only these files or directories, relative to the workspace. Default: all."`
		Offset  int      `json:"offset,omitzero" help:"Where to continue a long diff, as the previous result said."`
	}
	const description = "List the files of the user's project that a sandbox has changed, then show the changes as a patch for git apply, " +
		"whose paths start at the root of the user's repository. " +
		"Files that git ignores are no changes."
	return agenttools.NewTool("get_diff", description, func(ctx context.Context, in input) (none agenttools.Result, err error) {
		entry, err := p.getEntry(ctx, in.Sandbox)
		if err != nil {
			return none, err
		}
		changes, err := p.getChanges(ctx, entry, in.Paths)
		if err != nil {
			return none, err
		}
		defer changes.Close()
		changes.PatchPrefix, _ = findWorkTreePath(p.localDir) // git apply skips other paths in a subdirectory
		page := &diffPage{offset: in.Offset}
		io.WriteString(page, summarizeChanges(changes))
		if err := changes.WritePatch(page); err != nil {
			return none, err
		}
		text, err := page.formatText()
		return agenttools.Result{Text: text}, err
	})
}

// A diffPage keeps one page of what is written to it, and counts all of it.
type diffPage struct {
	offset, totalSize int
	data              []byte
}

func (d *diffPage) Write(data []byte) (int, error) {
	rest := data[min(len(data), max(0, d.offset-d.totalSize)):]
	d.data = append(d.data, rest[:min(len(rest), diffPageSize+1-len(d.data))]...)
	d.totalSize += len(data)
	return len(data), nil
}

func (d *diffPage) formatText() (string, error) {
	if d.offset < 0 || d.offset >= d.totalSize {
		return "", fmt.Errorf("offset is %d, expected 0 to %d", d.offset, d.totalSize-1)
	}
	if len(d.data) <= diffPageSize {
		return string(d.data), nil
	}
	size := diffPageSize
	for size > diffPageSize-utf8.UTFMax && !utf8.RuneStart(d.data[size]) {
		size--
	}
	return fmt.Sprintf("%s\n[%d bytes omitted; continue with offset %d]", d.data[:size], d.totalSize-d.offset-size, d.offset+size), nil
}

func (p *sandboxPool) newApplyTool() agenttools.Tool {
	type input struct {
		Sandbox string   `json:"sandbox,omitzero" help:"The sandbox's name. Default: main."`
		Paths   []string `json:"paths,omitzero" help:"Apply only these files or directories, relative to the workspace. Default: all."`
	}
	const description = "Write the changes that get_diff shows to the user's real project. If one of these files has also changed there, nothing is written. " +
		"Afterwards get_diff shows only newer changes."
	return agenttools.NewTool("apply_changes", description, func(ctx context.Context, in input) (none agenttools.Result, err error) {
		entry, err := p.getEntry(ctx, in.Sandbox)
		if err != nil {
			return none, err
		}
		p.applyMu.Lock()
		defer p.applyMu.Unlock()
		changes, err := p.getChanges(ctx, entry, in.Paths)
		if err != nil {
			return none, err
		}
		defer changes.Close()
		updated, err := changes.GetUpdatedBaseline()
		if err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = changes.ApplyTo(p.localDir)
		}
		if errors.Is(err, changeset.ErrConflict) {
			return none, fmt.Errorf("nothing was written: %w; create_sandbox gives a current copy, in which to repeat the edits", err)
		} else if err != nil {
			return none, err
		}
		entry.baseline.Store(updated)
		return agenttools.Result{Text: "Applied " + summarizeChanges(changes)}, nil
	})
}
