package e2b

import (
	"cmp"
	"maps"
	"strconv"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

const (
	stateRunning = "running"
	statePaused  = "paused"

	// The client keeps no local state, so it stores these keys in a sandbox's metadata.
	metadataTTL     = "sbx_ttl_seconds"
	metadataRequest = "sbx_request"

	// E2B's kill at the end of a TTL keeps the sandbox's last pause, fork or snapshot,
	// so the sandbox would reappear with older files. Sandboxes therefore pause at expiry,
	// and E2B deletes them after this retention period, the shortest that it allows.
	// Suspend removes the period, so a paused sandbox that has it has expired.
	expiredRetentionSeconds int64 = 3600
	// E2B discards the TTL on a pause, and metadata is immutable. If SetTTL has extended
	// the TTL, Suspend stores it as a retention period of 50 years plus the remainder.
	extendedRetentionBase int64 = 50 * 365 * 24 * 3600
)

// identifierPattern matches IDs that are safe as a URL path segment and as a host name label.
var identifierPattern = driver.NewNamePattern(`^[A-Za-z0-9][A-Za-z0-9_-]*$`, 128)

// A record is the control plane's description of a sandbox. No route returns every field.
type record struct {
	SandboxID, TemplateID, Alias string
	State                        string
	StartedAt                    time.Time // of the latest run
	EndAt                        time.Time // the expiry or, while paused, the time of the pause
	CPUCount, MemoryMB           int
	Metadata                     map[string]string
	PausedRetentionSeconds       int64
	Lifecycle                    struct{ OnTimeout string }
	Network                      object // undecoded, so that a fork inherits every field
	AllowInternetAccess          *bool

	Domain, EnvdVersion                 string
	EnvdAccessToken, TrafficAccessToken string

	isListEntry bool      // it has no tokens
	serverTime  time.Time // when it was read, by E2B's clock
}

// managesRetention reports whether this SDK created the sandbox and nobody has set another retention period.
func (r *record) managesRetention() bool {
	seconds := r.PausedRetentionSeconds
	return r.Metadata[metadataTTL] != "" && (seconds == 0 || seconds == expiredRetentionSeconds || seconds > extendedRetentionBase)
}

func (r *record) isExpired() bool {
	return r.State == statePaused && r.managesRetention() && r.PausedRetentionSeconds == expiredRetentionSeconds
}

// getSuspendedRetention returns the retention period for suspending a running sandbox.
func (r *record) getSuspendedRetention() (seconds *int64) {
	if remaining := r.getRemainingTTL(); remaining > r.getInitialTTL()+ttlTolerance {
		return new(extendedRetentionBase + int64(remaining.Seconds()))
	}
	return nil
}

// getResumeTTL returns the initial TTL, or the remainder at Suspend if that was longer.
func (r *record) getResumeTTL() time.Duration {
	if r.managesRetention() && r.PausedRetentionSeconds > extendedRetentionBase {
		return time.Duration(r.PausedRetentionSeconds-extendedRetentionBase) * time.Second
	}
	return r.getInitialTTL()
}

func (r *record) pausesAtExpiry() bool { return r.Lifecycle.OnTimeout == "pause" }

func (r *record) getInitialTTL() time.Duration {
	seconds, err := strconv.ParseInt(r.Metadata[metadataTTL], 10, 32)
	if err != nil || seconds <= 0 {
		return defaultTTL
	}
	return time.Duration(seconds) * time.Second
}

func (r *record) getRemainingTTL() time.Duration { return r.EndAt.Sub(r.serverTime) }

// markStarted fills in what the response to a create, fork or resume omits.
func (r *record) markStarted(ttl time.Duration) {
	r.State, r.StartedAt = stateRunning, time.Now()
	r.EndAt = r.StartedAt.Add(ttl)
}

func (r *record) getInfo() driver.SandboxInfo {
	info := driver.SandboxInfo{
		ID: r.SandboxID, SnapshotTag: parseSnapshotTag(cmp.Or(r.Alias, r.TemplateID)), State: r.State, CreatedAt: r.StartedAt,
		CPUCount: r.CPUCount, MemoryLimitMiB: r.MemoryMB, Labels: maps.Clone(r.Metadata),
	}
	delete(info.Labels, metadataTTL)
	delete(info.Labels, metadataRequest)
	if r.State != statePaused {
		info.ExpiresAt = r.EndAt
	}
	return info
}
