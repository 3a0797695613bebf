package native

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// A slot's lease expires after slotLeaseTTL, by the clients' clocks, unless it is renewed.
const (
	slotLeaseTTL      = 5 * time.Minute
	slotRenewInterval = time.Minute
	maxSlotCount      = 1000
)

// An outputSlot is the files in the workspace that hold one command's output. A
// minimal image cannot delete files, so all clients reuse the same few. The first
// line of NAME.lock is the owner's lease, and NAME.1 and NAME.2 are the streams.
type outputSlot struct {
	name, token string
	commands    *commands
	stopRenewal func()
}

// outputSlots is the set of slot names that this handle is using or claiming.
type outputSlots struct{ sync.Map }

func (c *commands) claimOutputSlot(ctx context.Context) (*outputSlot, error) {
	for index := range maxSlotCount {
		slot := &outputSlot{name: fmt.Sprint(".rfb-output-", index), token: rand.Text(), commands: c}
		if _, isBusy := c.outputSlots.LoadOrStore(slot.name, nil); isBusy {
			continue
		}
		isOwner, err := slot.tryLock(ctx)
		if isOwner {
			slot.startRenewal(ctx)
			return slot, nil
		}
		c.outputSlots.Delete(slot.name)
		if err != nil {
			return nil, driver.MarkNotRun(err)
		}
	}
	return nil, driver.MarkNotRun(driver.NewRemoteError(nil, "all %d output files in the workspace are in use", maxSlotCount))
}

func (s *outputSlot) formatLease() string { return fmt.Sprint(time.Now().Unix(), " ", s.token) }

// tryLock appends a lease, so that the first of several clients wins.
func (s *outputSlot) tryLock(ctx context.Context) (isOwner bool, err error) {
	owner, renewTime, err := s.readLease(ctx)
	if err != nil || owner != "" && time.Since(renewTime) < slotLeaseTTL {
		return false, err
	}
	operator := ">>"
	if owner != "" {
		operator = ">"
	}
	// Cancellation must not leave a lease that nothing releases.
	ctx = context.WithoutCancel(ctx)
	if err := s.runScript(ctx, "echo "+s.formatLease()+" "+operator+s.name+".lock"); err != nil {
		return false, err
	}
	owner, _, err = s.readLease(ctx)
	return owner == s.token, err
}

func (s *outputSlot) readLease(ctx context.Context) (owner string, renewTime time.Time, err error) {
	var lock driver.FileRead
	if err := s.commands.files.runStep(ctx, newReadStep(s.name+".lock", 0, 256, &lock, passError)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", renewTime, err
	}
	var seconds int64
	if _, err := fmt.Sscan(string(lock.Data), &seconds, &owner); err != nil && len(lock.Data) > 0 {
		owner = "unknown"
	}
	return owner, time.Unix(seconds, 0), nil
}

func (s *outputSlot) startRenewal(ctx context.Context) {
	stop, stopped := make(chan struct{}), make(chan struct{})
	s.stopRenewal = func() { close(stop); <-stopped }
	go func() {
		defer close(stopped)
		for !driver.WaitForClose(stop, slotRenewInterval) {
			// The guest's write is atomic to its reads. After a failure the next renewal is in time.
			s.commands.files.runStep(ctx, newWriteStep(s.name+".lock", []byte(s.formatLease()+"\n"), driver.WriteOptions{}, new(int64)))
		}
	}()
}

// release empties the files, or removes them if the image can. After a failure the lease expires.
func (s *outputSlot) release(ctx context.Context) {
	s.stopRenewal()
	s.runScript(context.WithoutCancel(ctx), strings.ReplaceAll(">NAME.1; >NAME.2; rm -f NAME.1 NAME.2 NAME.lock || >NAME.lock", "NAME", s.name))
	s.commands.outputSlots.Delete(s.name)
}

func (s *outputSlot) runScript(ctx context.Context, script string) error {
	files := s.commands.files
	result, err := files.run(ctx, []string{shellPath, "-c", script}, files.pool.Timeout)
	if err == nil && result.ExitCode != 0 {
		err = driver.NewRemoteError(nil, "cannot write %s.lock in the workspace: %.200s", s.name, result.Stderr)
	}
	return err
}
