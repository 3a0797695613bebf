package daytona

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rfb/rfb"
)

func TestListSnapshotsConvertsStatesOnEveryPage(t *testing.T) {
	f := newFixture(t)
	f.reducePageSize("/snapshots")
	for _, state := range []string{"building", "build_failed", "removing", "inactive"} {
		f.fake.AddSnapshot(state, state)
	}
	snapshots, err := f.ListSnapshots(t.Context())
	requireNoError(t, err)
	var got []string
	for _, snapshot := range snapshots {
		got = append(got, fmt.Sprint(snapshot.Tag, " ", snapshot.Status, " ", snapshot.Bootable))
	}
	expected := []string{"daytona-small ready true", "daytona-medium ready true", "building writing false", "build_failed failed false", "inactive ready false"}
	if !slices.Equal(got, expected) {
		t.Errorf("got %q, expected %q", got, expected)
	}
}

func TestWaitSnapshotReturnsOnceBootableOrFailed(t *testing.T) {
	f := newFixture(t)
	f.fake.AddSnapshot("building", "pending", "building", "building", "active")
	f.fake.AddSnapshot("unused", "inactive")
	for _, tag := range []string{"building", "unused"} {
		_, err := f.WaitSnapshot(t.Context(), tag)
		requireNoError(t, err)
		_, err = f.CreateSandbox(t.Context(), tag, nil)
		requireNoError(t, err)
	}
	f.fake.AddSnapshot("broken", "pending", "building", "build_failed")
	_, err := f.WaitSnapshot(t.Context(), "broken")
	assertError(t, err, "failed")
}

func TestDeleteSnapshotByNameIsIdempotent(t *testing.T) {
	f := newFixture(t)
	f.fake.AddSnapshot("mine", "active")
	for range 3 {
		requireNoError(t, f.DeleteSnapshot(t.Context(), "mine", nil))
		_, err := f.Snapshot(t.Context(), "mine")
		assertErrorIs(t, err, rfb.ErrNotFound)
	}
	assertError(t, f.DeleteSnapshot(t.Context(), "daytona-small", nil), "403")
}
