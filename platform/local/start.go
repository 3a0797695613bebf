//go:build linux && (amd64 || arm64)

package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/rfb/rfb/platform/local/internal/pid1"
)

const (
	safeMountFlags  = syscall.MS_NOSUID | syscall.MS_NODEV
	maxSharedMemMiB = 1024
)

// start starts the sandbox's processes. The caller holds its lock and prevents collection.
func (s *sandbox) start(r *record) (err error) {
	if r.System, err = s.store.prepareSystem(r.hostView); err != nil {
		return err
	}
	removeCgroups(r.Cgroups)
	if r.Cgroups, err = createCgroups("rfb-"+s.id, r.MemoryLimitMiB, r.CPUCount); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			s.stop(r)
		}
	}()
	if err := cmp.Or(s.writeRecord(r), s.createOverlayDirs(len(r.OverlayDirs))); err != nil {
		return err
	}
	var inherited pid1.Message
	defer func() { inherited.CloseFDs() }()
	for _, open := range []func() (int, error){s.bindControlSocket, s.openOwnerPipe} {
		fd, err := open()
		if err != nil {
			return err
		}
		if inherited.FDs = append(inherited.FDs, fd); r.Persistent {
			break
		}
	}
	process, err := spawnInit(syscall.CLONE_NEWNET|syscall.CLONE_NEWIPC|syscall.CLONE_NEWUTS, inherited.FDs, r.Cgroups, s.buildPlan(r))
	if err != nil {
		return err
	}
	process.reapInBackground(s.removeIfEnded)
	return s.startProxy(r)
}

// createOverlayDirs replaces the work directories, in which a volatile mount leaves a marker that forbids another.
func (s *sandbox) createOverlayDirs(lastIndex int) error {
	for index := range lastIndex + 1 {
		work := getWorkDirName(index)
		err := createOwnedDir(s.join(strconv.Itoa(index)), 0o755)
		if errors.Is(err, fs.ErrExist) {
			err = s.store.removeTree(path.Join(sandboxesDir, s.id), work)
		}
		if err = cmp.Or(err, createOwnedDir(s.join(work), 0o700)); err != nil {
			return err
		}
	}
	return nil
}

func getWorkDirName(index int) string { return "work" + strconv.Itoa(index) }

func (s *sandbox) buildPlan(r *record) (steps plan) {
	steps.add(pid1.StepMount, "", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, "")
	steps.add(pid1.StepChdir, s.store) // so that the mount options are short and need no escaping
	heldPaths := map[string]string{}
	for _, dir := range r.listDirs() {
		if _, err := os.Stat(dir); err == nil { // a removed toolchain must not lock the user out of the sandbox
			fd := pid1.FirstHeldFD + len(heldPaths)
			steps.add(pid1.StepHoldDir, dir, fd)
			heldPaths[dir] = pid1.GetFDPath(fd)
		}
	}
	if getHostUser().isRemapped {
		steps.add(pid1.StepSwitchUser)
	}
	steps.add(pid1.StepMount, "overlay", mountDir, "overlay", safeMountFlags, s.formatOverlayOptions(r, 0, ""))
	for _, dir := range r.ReadOnlyDirs {
		steps.add(pid1.StepMount, heldPaths[dir], mountDir+dir, "", syscall.MS_BIND|syscall.MS_REC, "")
		steps.add(pid1.StepSetReadOnly, mountDir+dir)
	}
	for i, dir := range r.OverlayDirs {
		steps.add(pid1.StepMount, "overlay", mountDir+dir, "overlay", safeMountFlags, s.formatOverlayOptions(r, i+1, heldPaths[dir]))
	}
	steps.addProc()
	steps.addDevices(min(maxSharedMemMiB, cmp.Or((r.MemoryLimitMiB+1)/2, maxSharedMemMiB))) // killing a process frees none of it
	steps.add(pid1.StepSetHostname, hostname)
	steps.add(pid1.StepStartNetwork)
	steps.add(pid1.StepSealHostMounts)
	steps.add(pid1.StepPivotRoot, mountDir)
	steps.add(pid1.StepLimitProcesses, r.MaxProcesses)
	for _, step := range []string{pid1.StepCloseFDs, pid1.StepHideCgroup, pid1.StepResetSignals, pid1.StepForbidTracing, pid1.StepDropCaps, pid1.StepLoadSeccomp} {
		steps.add(step)
	}
	if !r.Persistent {
		steps.add(pid1.StepWatchOwner)
	}
	steps.add(pid1.StepServe, formatExpiry(r))
	return slices.DeleteFunc(steps, func(step pid1.Message) bool {
		return slices.Contains(s.platform.options.disabledSteps, step.Fields[0])
	})
}

func formatExpiry(r *record) string {
	if r.ExpiresAt.IsZero() {
		return "0"
	}
	return pid1.FormatInt(r.ExpiresAt.UnixNano())
}

func (s *sandbox) formatOverlayOptions(r *record, index int, hostDir string) string {
	name := strconv.Itoa(index)
	var lower []string
	for _, layer := range r.Layers {
		lower = append(lower, path.Join(layersDir, layer, name))
	}
	if lower = append(lower, path.Join(systemDir, r.System, name)); hostDir != "" {
		lower = append(lower, hostDir)
	}
	dir := path.Join(sandboxesDir, s.id)
	options := fmt.Sprintf("userxattr,lowerdir=%s,upperdir=%s/%s,workdir=%[2]s/%[4]s", strings.Join(lower, ":"), dir, name, getWorkDirName(index))
	if !r.Persistent { // skips every sync, including that of the entire host file system at unmount
		options += ",volatile"
	}
	return options
}

func (p *plan) addProc() {
	const proc = mountDir + "/proc"
	p.add(pid1.StepMount, "proc", proc, "proc", safeMountFlags|syscall.MS_NOEXEC, "")
	for _, name := range []string{"keys", "cmdline", "kallsyms", "timer_list"} {
		p.add(pid1.StepMaskFile, proc+"/"+name)
	}
	p.add(pid1.StepMount, proc+"/sys", proc+"/sys", "", syscall.MS_BIND, "")
	p.add(pid1.StepSetReadOnly, proc+"/sys")
}

func (p *plan) addDevices(sharedMemMiB int) {
	const dev = mountDir + "/dev/"
	p.add(pid1.StepMount, "tmpfs", dev, "tmpfs", syscall.MS_NOSUID, fmt.Sprintf("size=%dm,nr_inodes=16k,mode=755", sharedMemMiB))
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		p.add(pid1.StepCreateFile, dev+name)
		p.add(pid1.StepMount, "/dev/"+name, dev+name, "", syscall.MS_BIND, "")
	}
	p.add(pid1.StepMkdir, dev+"shm")
	p.add(pid1.StepMkdir, dev+"pts")
	p.add(pid1.StepMount, "devpts", dev+"pts", "devpts", syscall.MS_NOSUID|syscall.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,max=64")
	for name, target := range map[string]string{"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		p.add(pid1.StepSymlink, target, dev+name)
	}
}

// stop kills the sandbox's processes, and returns once they have exited.
func (s *sandbox) stop(r *record) error {
	defer removeCgroups(r.Cgroups)
	c, err := s.dial(context.Background())
	if errors.Is(err, errNotRunning) {
		return nil
	} else if err != nil {
		return err
	}
	defer c.close()
	peer, err := syscall.GetsockoptUcred(c.fd, syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	if err != nil || peer.Pid == 0 {
		return errors.New("the sandbox was started in a PID namespace that this process cannot see")
	}
	fd, _, errno := syscall.Syscall(sysPidfdOpen, uintptr(peer.Pid), 0, 0)
	switch {
	case errno == syscall.ESRCH:
		return nil
	case errno != 0:
		return errno
	case c.isClosedByPeer(): // it has exited, so the ID may name another process
		return syscall.Close(int(fd))
	}
	pidFD(fd).kill()
	pidFD(fd).waitAndClose()
	return nil
}
