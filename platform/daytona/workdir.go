package daytona

import (
	"context"
	"net/http"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
	"github.com/rfb/rfb/internal/shell"
)

// Commands inherit the daemon's working directory. Once that has been removed,
// they start in the unlinked directory, even if its path exists again.
const (
	noWorkdirMarker = "rfb: no working directory"
	checkWorkdir    = `[ "/${PWD#/}" -ef . ] || { printf '` + noWorkdirMarker + `'; exit 125; }; `
)

// executeInWorkdir sends req, and sends it again if it did not run because the working
// directory was removed. Later requests then enter it by path whenever it exists. They
// do not create it, because a poll could do so while a command is replacing it.
func (t *toolbox) executeInWorkdir(ctx context.Context, req executeRequest) (*driver.ExecResult, error) {
	if dir := t.removedWorkdir.Load(); dir != nil {
		req.Command = "cd " + shell.Quote(*dir) + " 2>/dev/null; " + req.Command
		return t.execute(ctx, req)
	}
	checked := req
	checked.Command = checkWorkdir + req.Command
	result, err := t.execute(ctx, checked)
	if err != nil || result.ExitCode != 125 || !strings.HasSuffix(string(result.Stdout), noWorkdirMarker) {
		return result, err
	}
	var reply struct{ Dir string }
	if err := t.daemon.JSON(ctx, rest.Request{Method: http.MethodGet, Path: "/work-dir"}, &reply); err != nil {
		return nil, driver.MarkNotRun(t.convertProxyError(ctx, err))
	}
	if !strings.HasPrefix(reply.Dir, "/") {
		return nil, driver.MarkNotRun(driver.NewDecodeError("the working directory %.100q is not absolute", reply.Dir))
	}
	t.removedWorkdir.Store(&reply.Dir)
	return t.executeInWorkdir(ctx, req)
}
