package e2btest

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// maxRunTime is the fake team's limit on the time from a start or resume to the expiry.
const maxRunTime = 24 * time.Hour

// settings contains what a fork copies from its parent.
type settings struct {
	template            *template
	envdVersion         string
	secure, autoPause   bool
	env, metadata       map[string]string
	network             network
	cpuCount, memoryMiB int
}

type sandbox struct {
	*cloud.Machine
	settings
	token     string   // empty if envd is unprotected
	processes sync.Map // by pid

	retentionSeconds    *int
	startedAt           time.Time // of the latest run
	stoppedAt           time.Time // the end of the latest finished run
	checkpointAt        time.Time // of the latest pause, fork or snapshot
	checkpointImage     string    // the files at checkpointAt, if a kill can restore them
	unresponsive        bool
	unresponsiveAtPause bool
}

func (s *Server) addSandbox(config settings, image string, timeoutSeconds int) *sandbox {
	b := &sandbox{Machine: s.AddMachineFromImage(newID(), config.env, image), settings: config}
	if config.secure {
		b.token = rand.Text()
	}
	if image == "" {
		os.WriteFile(b.getHostsPath(), []byte("127.0.0.1 localhost\n"), 0o644)
	}
	s.startRun(b, timeoutSeconds)
	b.startedAt = b.Created.Add(s.clockOffset)
	s.sandboxes[b.ID] = b
	return b
}

// getHostsPath returns the file that envd serves as /etc/hosts, in place of this host's.
func (b *sandbox) getHostsPath() string { return filepath.Join(b.Machine.Machine.Dir, "hosts") }

func (s *Server) getTime() time.Time { return time.Now().Add(s.clockOffset) }

func (s *Server) startRun(b *sandbox, timeoutSeconds int) {
	b.startedAt = s.getTime()
	b.SetExpiry(b.startedAt.Add(time.Duration(timeoutSeconds) * time.Second))
}

func (s *Server) saveCheckpoint(b *sandbox) (image string) {
	b.checkpointAt, b.checkpointImage = s.getTime(), s.SaveImage(b.Machine)
	return b.checkpointImage
}

func (b *sandbox) pause(at time.Time) {
	b.Stop()
	b.checkpointAt, b.stoppedAt, b.unresponsiveAtPause = at, at, b.unresponsive
}

// expireSandboxes applies TTLs and retention periods. The caller holds the lock.
func (s *Server) expireSandboxes() {
	for _, machine := range s.ListMachines() {
		b := s.sandboxes[machine.ID]
		switch expiry := b.GetExpiry(); {
		case !b.IsRunning() || expiry.IsZero() || expiry.After(s.getTime()):
		case b.autoPause:
			b.pause(expiry)
		case b.checkpointImage == "":
			s.RemoveMachine(b.ID)
		default:
			// The kill keeps the latest checkpoint, so the sandbox appears paused, with older files.
			s.RemoveMachine(b.ID)
			b.Machine, b.stoppedAt = s.AddMachineFromImage(b.ID, b.env, b.checkpointImage), expiry
			b.Stop()
		}
		if deletion := b.getDeletionTime(); deletion != nil && deletion.Before(s.getTime()) {
			s.RemoveMachine(b.ID)
		}
	}
}

func (b *sandbox) getDeletionTime() *time.Time {
	if b.IsRunning() || b.retentionSeconds == nil {
		return nil
	}
	return new(b.stoppedAt.Add(time.Duration(*b.retentionSeconds) * time.Second).UTC())
}

func (b *sandbox) getState() string {
	if b.IsRunning() {
		return "running"
	}
	return "paused"
}

func (b *sandbox) getIdentity() object {
	return object{
		"sandboxID": b.ID, "templateID": b.template.id, "alias": b.template.name, "clientID": "00000000",
		"envdVersion": b.envdVersion, "cpuCount": b.cpuCount, "memoryMB": b.memoryMiB,
	}
}

// getConnection returns the response to create and connect, which alone has the traffic token.
func (b *sandbox) getConnection() object {
	response := b.getIdentity()
	response["domain"], response["trafficAccessToken"] = nil, nil
	if b.token != "" {
		response["envdAccessToken"] = b.token
	}
	if !b.network.isPublic() {
		response["trafficAccessToken"] = b.getTrafficToken()
	}
	return response
}

func (b *sandbox) getListEntry() object {
	entry := b.getIdentity()
	entry["state"], entry["startedAt"], entry["endAt"] = b.getState(), b.startedAt.UTC(), b.GetExpiry().UTC()
	entry["metadata"], entry["diskSizeMB"] = b.metadata, 20480
	entry["pausedRetentionSeconds"], entry["expiresAt"] = b.retentionSeconds, b.getDeletionTime()
	if !b.IsRunning() {
		entry["endAt"], entry["envdUnresponsiveAtPause"] = b.checkpointAt.UTC(), b.unresponsiveAtPause
	}
	return entry
}

func (b *sandbox) getDetail() object {
	detail, onTimeout := b.getListEntry(), "kill"
	if b.autoPause {
		onTimeout = "pause"
	}
	detail["domain"], detail["network"], detail["lifecycle"] = nil, b.network, object{"autoResume": false, "onTimeout": onTimeout}
	if b.token != "" {
		detail["envdAccessToken"] = b.token
	}
	return detail
}
