package codesandbox

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/msgpack"
)

const (
	bootTimeout  = 10 * time.Minute
	buildTimeout = time.Hour

	bootCold   = "CLEAN"
	bootResume = "RESUME"
)

// A setupStep is one part of the setup that a VM runs after a cold boot.
type setupStep struct{ name, shellID, status string }

func (s setupStep) isUnfinished() bool { return s.status != "SUCCEEDED" && s.status != "SKIPPED" }

// startsContainer reports whether this is the step that builds the image and starts it.
func (s setupStep) startsContainer() bool {
	return strings.Contains(strings.ToLower(s.name), "starting container")
}

// A setup is the state of all the steps. It has none until the agent has computed them.
type setup struct {
	state string
	steps []setupStep
}

// getCurrentIndex returns the index of the first step that has not succeeded, or -1.
func (s setup) getCurrentIndex() int { return slices.IndexFunc(s.steps, setupStep.isUnfinished) }

func (s setup) getError() error {
	i := s.getCurrentIndex()
	switch {
	case i >= 0 && (s.steps[i].status == "FAILED" || s.state == "STOPPED"):
		return driver.NewRemoteError(nil, "the setup step %.200q failed", s.steps[i].name)
	case s.state == "STOPPED":
		return driver.NewRemoteError(nil, "the VM's setup failed")
	}
	return nil
}

// pollSetup requests the setup's state until check is done or fails.
func (a *agent) pollSetup(ctx context.Context, timeout time.Duration, check func(setup) (done bool, err error)) error {
	err := driver.Poll(ctx, timeout, func() (bool, error) {
		result, err := a.call(ctx, "setup/get", nil)
		if err != nil {
			return false, err
		}
		progress := setup{state: result.GetString("state")}
		for _, item := range result.GetArray("steps") {
			m, _ := item.(msgpack.Map)
			progress.steps = append(progress.steps, setupStep{m.GetString("name"), m.GetString("shellId"), m.GetString("finishStatus")})
		}
		return check(progress)
	})
	if errors.Is(err, driver.ErrPollTimeout) {
		return driver.NewRemoteError(nil, "the VM is not ready within %v", timeout)
	}
	return err
}

// waitForContainer waits, after a cold boot, for the container that commands run
// in. A template's own setup tasks may take long, or fail, without affecting it.
func (a *agent) waitForContainer(ctx context.Context) error {
	if a.bootType != bootCold {
		return nil
	}
	return a.pollSetup(ctx, bootTimeout, func(progress setup) (bool, error) {
		if i := slices.IndexFunc(progress.steps, setupStep.startsContainer); i >= 0 && progress.steps[i].isUnfinished() {
			return false, progress.getError()
		}
		return len(progress.steps) > 0 || progress.state == "FINISHED" || progress.state == "STOPPED", nil
	})
}

// waitForSetup waits for every step. If streamLog is set it copies their output to log,
// and otherwise only that of a failed step.
func (a *agent) waitForSetup(ctx context.Context, log io.Writer, streamLog bool) error {
	terminals := map[string]*terminal{}
	defer func() {
		for _, t := range terminals {
			if t != nil {
				a.releaseTerminal(t)
			}
		}
	}()
	return a.pollSetup(ctx, buildTimeout, func(progress setup) (bool, error) {
		err := progress.getError()
		for i, step := range progress.steps {
			if step.shellID == "" || !streamLog && (err == nil || i != progress.getCurrentIndex()) {
				continue
			}
			if _, tried := terminals[step.shellID]; !tried {
				// A shell that has exited may no longer exist. A missing log must not fail the build.
				terminals[step.shellID], _ = a.openTerminal(ctx, "shell/open", msgpack.Map{"shellId": step.shellID})
			}
			if t := terminals[step.shellID]; t != nil {
				out, _ := a.drainOutput(t)
				log.Write(out)
			}
		}
		return len(progress.steps) > 0 && progress.getCurrentIndex() < 0, err
	})
}
