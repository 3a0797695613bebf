package sbx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/rfb/rfb"
)

func (a *app) forkSandbox(ctx context.Context) error {
	type entry struct {
		ID       string `json:"sandboxId"`
		Platform string `json:"platform"`
	}
	count := 1
	if a.hasFlag(flagCount) {
		if count, _ = strconv.Atoi(a.getValue(flagCount)); count < 1 {
			return newUsageError("Invalid --count value: %s (must be a positive integer)", a.getValue(flagCount))
		}
	}
	sb, _, err := a.openSandbox(ctx, "")
	if err != nil {
		return err
	}
	capabilities, err := sb.GetCapabilities(ctx)
	var forks rfb.Group
	if err == nil {
		forks, err = sb.Fork(ctx, count, &rfb.CreateOptions{Suspendable: capabilities.Suspend})
	}
	if err != nil {
		return fmt.Errorf("cannot fork: %w", err)
	}
	var entries []entry
	var ids []string
	for _, fork := range forks {
		entries, ids = append(entries, entry{fork.ID(), a.provider.name}), append(ids, escapeControls(fork.ID()))
	}
	if err := a.printResult(entries, strings.Join(ids, "\n")+"\n"); err != nil {
		// Not wrapped: an EPIPE would suppress the message.
		return fmt.Errorf("cannot print the ids of the forks: %v; %v", err, cmp.Or(forks.Delete(ctx), errForksDeleted))
	}
	return nil
}

var errForksDeleted = errors.New("they were deleted")
