package main

import (
	"context"
	"errors"

	"github.com/rfb/rfb"
)

func createAndUse(n int) func(context.Context, *testbed) error {
	return func(ctx context.Context, s *testbed) error {
		group, err := s.client.CreateSandboxes(ctx, baseSnapshot, n, nil)
		if err == nil {
			err = group.Each(ctx, func(ctx context.Context, _ int, sb *rfb.Sandbox) error { return echo(ctx, sb) })
		}
		return expect(len(group), n, errors.Join(err, group.Delete(ctx)))
	}
}

func listSandboxes(ctx context.Context, s *testbed) error {
	sandboxes, err := s.client.ListSandboxes(ctx)
	return expect(len(sandboxes), 1, err)
}

func connectSandbox(ctx context.Context, s *testbed) error {
	sb, err := s.client.Connect(ctx, s.sandbox.ID(), rfb.TransportAuto)
	if err != nil {
		return err
	}
	return expect(sb.Info().SnapshotTag, baseSnapshot, nil)
}

func pingSandbox(ctx context.Context, s *testbed) error {
	_, err := s.client.PingSandbox(ctx, s.sandbox.ID())
	return err
}

func listSnapshots(ctx context.Context, s *testbed) error {
	snapshots, err := s.client.ListSnapshots(ctx)
	return expect(len(snapshots), 1, err)
}

func lookUpSnapshot(lookUp func(*rfb.RfbClient, context.Context, string) (*rfb.Snapshot, error)) func(context.Context, *testbed) error {
	return func(ctx context.Context, s *testbed) error {
		snapshot, err := lookUp(s.client, ctx, baseSnapshot)
		if err != nil {
			return err
		}
		return expect(snapshot.Tag, baseSnapshot, nil)
	}
}

func createSnapshot(ctx context.Context, s *testbed) error {
	// Rfbtest requires only that the kernel and the root file system exist.
	snapshot, err := s.client.CreateSnapshot(ctx, "built", s.tempDir, s.tempDir, nil)
	if err != nil {
		return err
	}
	return s.client.DeleteSnapshot(ctx, snapshot.Tag, nil)
}

func branchSandbox(ctx context.Context, s *testbed) error {
	snapshot, err := s.sandbox.Branch(ctx, nil)
	if err != nil {
		return err
	}
	return s.client.DeleteSnapshot(ctx, snapshot.Tag, nil)
}

func forkSandbox(ctx context.Context, s *testbed) error {
	const forkCount = 4
	group, err := s.sandbox.Fork(ctx, forkCount, nil)
	return expect(len(group), forkCount, errors.Join(err, group.Delete(ctx)))
}
