package changeset

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// copyOldContents finds the baseline's version of each edited file on the host. It
// ignores a failure to read one, because a binary patch does without it.
func (c *Changes) copyOldContents(ctx context.Context) error {
	root, err := os.OpenRoot(string(c.baseline.stored.Dir))
	if err != nil {
		return nil
	}
	defer root.Close()
	edits := slices.DeleteFunc(slices.Collect(maps.Values(c.edits)), func(e *edit) bool {
		keepsContents := e.new.Mode.isFile() && e.new.SHA256 == e.old.SHA256
		return e.old.hasContents() || keepsContents
	})
	err = runConcurrently(len(edits), func(i int) error {
		err := c.storeIfMatching(&edits[i].old, func(temp *os.File) (fileState, error) { return readLocalFile(root, edits[i].path, temp) })
		return cmp.Or(err, ctx.Err())
	})
	if edits = slices.DeleteFunc(edits, func(e *edit) bool { return e.old.hasContents() }); err != nil || len(edits) == 0 {
		return err
	}
	return cmp.Or(c.copyGitBlobs(ctx, edits), ctx.Err())
}

// storeIfMatching keeps what write produces as the contents of v, if its hash is that of v.
func (c *Changes) storeIfMatching(v *version, write func(*os.File) (fileState, error)) error {
	_, err := c.writeTempFile(func(temp *os.File) error {
		if state, err := write(temp); err == nil && state.Mode.isFile() && state.SHA256 == v.SHA256 {
			v.tempPath = temp.Name()
		}
		return nil
	})
	return err
}

// copyGitBlobs reads from the host's repository, if there is one, the old versions of
// files that the user has since edited. Those conflict, so their patch must be readable.
func (c *Changes) copyGitBlobs(ctx context.Context, edits []*edit) error {
	var blobIDs strings.Builder
	for _, e := range edits {
		fmt.Fprintln(&blobIDs, e.old.BlobID)
	}
	cmd := exec.CommandContext(ctx, "git", "cat-file", "--batch")
	cmd.Dir, cmd.Stdin = string(c.baseline.stored.Dir), strings.NewReader(blobIDs.String())
	cmd.Env = append(cmd.Environ(), "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=") // a partial clone would fetch
	stdout, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		return nil
	}
	defer cmd.Wait()
	defer stdout.Close()
	blobs := bufio.NewReader(stdout)
	for _, e := range edits {
		switch header, _ := blobs.ReadString('\n'); header {
		case e.old.BlobID + " missing\n":
		case fmt.Sprintf("%s blob %d\n", e.old.BlobID, e.old.Size):
			if err := c.storeIfMatching(&e.old, func(temp *os.File) (fileState, error) { return hashContents(temp, blobs, e.old.Mode, e.old.Size) }); err != nil {
				return err
			}
			blobs.Discard(len("\n"))
		default:
			return nil
		}
	}
	return nil
}
