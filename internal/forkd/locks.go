package forkd

import "sync"

// requestLocks serializes the requests that the controller cannot handle concurrently.
// Only detached work waits for these locks, so they block no canceled caller.
// They are acquired in the order of their fields.
type requestLocks struct {
	workspaces      keyedMutex // by name, for a complete suspend, resume or restore
	workspaceCreate sync.Mutex // each create picks its network from the result of the previous one
	vms             keyedMutex // by ID: a VM that is being saved is "not found" for a second save

	// The controller picks free namespaces from its table of live VMs, which omits those
	// that are starting or being saved. A start takes the write lock, and a save the read lock.
	namespaces sync.RWMutex

	// Diff branches of the same second share a temporary file, and would mix their pages.
	diffBranch sync.Mutex
}

// lockStart waits until the controller can pick namespaces, if the request needs any.
func (l *requestLocks) lockStart(perChildNetns bool) (unlock func()) {
	if !perChildNetns {
		return func() {}
	}
	l.namespaces.Lock()
	return l.namespaces.Unlock
}

// lockSave waits until the VM can be branched or suspended.
func (l *requestLocks) lockSave(id string) (unlock func()) {
	unlockVM := l.vms.lock(id)
	l.namespaces.RLock()
	return func() {
		l.namespaces.RUnlock()
		unlockVM()
	}
}

// A keyedMutex is one mutex per key.
type keyedMutex struct {
	held sync.Map // from a key to a channel that its unlock closes
}

func (m *keyedMutex) lock(key string) (unlock func()) {
	unlocked := make(chan struct{})
	for {
		previous, isHeld := m.held.LoadOrStore(key, unlocked)
		if !isHeld {
			break
		}
		<-previous.(chan struct{})
	}
	return func() {
		m.held.Delete(key)
		close(unlocked)
	}
}
