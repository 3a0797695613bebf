package e2b

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	maxDirectForkCount = 20 // the limit of E2B's SDK
	// minAbandonedSnapshotAge exceeds the time that a fork needs to start using its snapshot.
	minAbandonedSnapshotAge = time.Hour
)

// forkSnapshotPattern matches the snapshots of forkFromSnapshot, and captures their Unix time.
var forkSnapshotPattern = regexp.MustCompile(`^rfb-fork-(\d+)-[a-z2-7]{26}$`)

func (s *sandbox) Fork(ctx context.Context, req driver.CreateRequest) ([]driver.Sandbox, error) {
	if err := checkCreateRequest(req); err != nil {
		return nil, err
	}
	parent, err := s.ensureRunning(ctx)
	if err != nil {
		return nil, err
	}
	req.TTL = cmp.Or(req.TTL, max(parent.getRemainingTTL().Truncate(time.Second), time.Second))
	keepsSize := cmp.Or(req.CPUCount, parent.CPUCount) == parent.CPUCount && cmp.Or(req.MemoryLimitMiB, parent.MemoryMB) == parent.MemoryMB
	isExactCopy := keepsSize && len(req.Env) == 0 && len(req.Labels) == 0 && req.Network == nil
	if !isExactCopy || req.Count > maxDirectForkCount {
		return s.forkFromSnapshot(ctx, parent, req)
	}
	return s.platform.config.Background.Detach(ctx, func(detached context.Context) ([]driver.Sandbox, error) {
		forks, err := s.forkDirectly(ctx, detached, parent, req)
		if err != nil {
			return nil, joinRollbackError(err, driver.RollBack(context.WithoutCancel(ctx), s.platform, forks))
		}
		return forks, nil
	}, func(ctx context.Context, forks []driver.Sandbox) error {
		return driver.RollBack(ctx, s.platform, forks)
	})
}

// forkDirectly uses E2B's fork route, which copies every setting but the TTL. With
// an error, it also returns the forks that were created.
func (s *sandbox) forkDirectly(ctx, detached context.Context, parent *record, req driver.CreateRequest) (forks []driver.Sandbox, err error) {
	var results []struct {
		Sandbox record
		Error   struct{ Message string }
	}
	body := object{"count": req.Count, "timeout": driver.CeilSeconds(req.TTL)}
	err = wrapCheckpointError(s.platform.slowAPI.JSON(detached, newCreationRequest(ctx, s.getPath("fork"), newRequestID(), body), &results))
	if err != nil && !driver.ClassifyError(err).NotRun && !isServiceResponse(err) {
		// No field distinguishes these forks from those of other calls.
		return nil, driver.NewLeakError(err, "forks may have been created, and run until their TTL expires")
	}
	var reason string
	for _, result := range results {
		rec := &result.Sandbox
		if !identifierPattern.MatchString(rec.SandboxID) || rec.SandboxID == s.id {
			reason = result.Error.Message
			continue
		}
		rec.Alias, rec.Metadata, rec.CPUCount, rec.MemoryMB = parent.Alias, parent.Metadata, parent.CPUCount, parent.MemoryMB
		rec.markStarted(req.TTL)
		forks = append(forks, s.platform.newSandbox(rec))
	}
	if err == nil && len(forks) != req.Count {
		err = driver.NewRemoteError(nil, "E2B created %d of %d forks: %.500s", len(forks), req.Count, reason)
	}
	if err != nil {
		return forks, err
	}
	// E2B does not document that a fork inherits the retention period.
	return forks, driver.RunOrdered(detached, int64(len(forks)), func(ctx context.Context, index int64) (struct{}, error) {
		return struct{}{}, forks[index].(*sandbox).setRetention(ctx, parent, new(expiredRetentionSeconds))
	}, func(struct{}) error { return nil })
}

// forkFromSnapshot creates forks with their own settings from a temporary snapshot.
func (s *sandbox) forkFromSnapshot(ctx context.Context, parent *record, req driver.CreateRequest) ([]driver.Sandbox, error) {
	p := s.platform
	spec, err := s.newForkSpec(ctx, parent, req)
	if err != nil {
		return nil, driver.MarkNotRun(err)
	}
	p.config.Background.Go(func() { p.deleteAbandonedForkSnapshots(context.WithoutCancel(ctx)) })
	return p.config.Background.Detach(ctx, func(detached context.Context) ([]driver.Sandbox, error) {
		if err := s.saveSnapshot(ctx, detached, spec.Tag); err != nil {
			return nil, err
		}
		var forks []driver.Sandbox
		err := ctx.Err()
		if err == nil {
			forks, err = p.createAll(detached, spec)
		}
		if err != nil {
			return nil, joinRollbackError(err, p.rollBackSnapshot(context.WithoutCancel(ctx), spec.Tag))
		}
		return forks, nil
	}, func(ctx context.Context, forks []driver.Sandbox) error { return driver.RollBack(ctx, p, forks) })
}

// newForkSpec returns the parent's settings, overridden by those of req.
func (s *sandbox) newForkSpec(ctx context.Context, parent *record, req driver.CreateRequest) (sandboxSpec, error) {
	spec := sandboxSpec{CreateRequest: req, network: object{}, updateHosts: req.Network != nil}
	spec.Tag = fmt.Sprintf("rfb-fork-%d-%s", time.Now().Unix(), newRequestID())
	spec.Labels = map[string]string{}
	maps.Copy(spec.Labels, parent.getInfo().Labels)
	maps.Copy(spec.Labels, req.Labels)

	if parent.Metadata[metadataTTL] != "" {
		spec.network["dnsServers"] = []string{} // in case the record omits an empty list
	}
	maps.Copy(spec.network, parent.Network)
	if req.Network != nil {
		delete(spec.network, "allowOut")
		delete(spec.network, "denyOut")
		maps.Copy(spec.network, newEgressRules(*req.Network))
		s.platform.warnAboutWildcards(*req.Network)
	} else if parent.AllowInternetAccess != nil && !*parent.AllowInternetAccess {
		spec.network["denyOut"] = []string{allTraffic}
	}
	spec.network["allowPublicTraffic"] = parent.Network["allowPublicTraffic"] != false && parent.Network != nil

	// A snapshot keeps its variables only if the create request sets none.
	if len(req.Env) == 0 {
		spec.Env = map[string]string{}
		return spec, nil
	}
	daemon, err := s.newEnvd(parent)
	if err != nil {
		return spec, err
	}
	var parentEnv map[string]string
	err = daemon.client.JSON(ctx, rest.Request{Method: http.MethodGet, Path: "/envs"}, &parentEnv)
	spec.Env = buildForkEnv(parentEnv, req.Env)
	return spec, err
}

// releaseForkSnapshots deletes the temporary snapshots of deleted sandboxes. It
// ignores errors, because E2B rejects the request while another fork remains.
func (p *platform) releaseForkSnapshots(ctx context.Context, deleted []driver.SandboxInfo) {
	released := map[string]bool{}
	for _, info := range deleted {
		if tag := info.SnapshotTag; forkSnapshotPattern.MatchString(tag) && !released[tag] {
			released[tag] = true
			p.DeleteSnapshot(ctx, tag, driver.DeleteSnapshotOptions{})
		}
	}
}

// deleteAbandonedForkSnapshots deletes the temporary snapshots whose last fork
// expired or was deleted by ID. It ignores errors, since the next call repeats it.
func (p *platform) deleteAbandonedForkSnapshots(ctx context.Context) {
	snapshots, _ := p.ListSnapshots(ctx)
	for _, snapshot := range snapshots {
		if match := forkSnapshotPattern.FindStringSubmatch(snapshot.Tag); match != nil {
			seconds, _ := strconv.ParseInt(match[1], 10, 64)
			if time.Since(time.Unix(seconds, 0)) > minAbandonedSnapshotAge {
				p.DeleteSnapshot(ctx, snapshot.Tag, driver.DeleteSnapshotOptions{})
			}
		}
	}
}
