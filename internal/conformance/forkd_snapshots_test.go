package conformance

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// listSnapshotTags lists through a new client, which works after the test's client is closed.
func listSnapshotTags(t *testing.T, server *rfbtest.Server) (tags []string) {
	t.Helper()
	for _, snapshot := range must(newClient(t, server.ClientOptions()).ListSnapshots(t.Context()))(t) {
		tags = append(tags, snapshot.Tag)
	}
	return tags
}

// newListSequenceClient returns a client whose controller lacks /info and returns lists in order, repeating the last.
func newListSequenceClient(t *testing.T, lists ...string) *rfb.RfbClient {
	var requestCount atomic.Int64
	return newClientForHandler(t, rfb.Options{}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/snapshots" {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		newReplyHandler(200, lists[min(int(requestCount.Add(1)), len(lists))-1])(w, r)
	})
}

func TestSnapshotLifecycleOnBothControllers(t *testing.T) {
	runOnBothControllers(t, func(t *testing.T, server *rfbtest.Server) {
		ctx, client := t.Context(), server.Client()
		created := must(client.CreateSnapshot(ctx, "made", os.DevNull, os.DevNull, nil))(t)
		listed := must(client.ListSnapshots(ctx))(t)
		assertEqual(t, "the last listed", listed[len(listed)-1], *created)
		for _, tag := range []string{"base", "made"} { // a release does not list the first
			for _, found := range []*rfb.Snapshot{must(client.Snapshot(ctx, tag))(t), must(client.WaitSnapshot(ctx, tag))(t)} {
				if found.Tag != tag || found.Status != "ready" || !found.Bootable {
					t.Errorf("%s is %+v", tag, found)
				}
			}
		}
		assertErrorContains(t, getError(client.CreateSnapshot(ctx, "made", os.DevNull, os.DevNull, nil)), "400", "already exists")

		cancelledCtx, cancel := context.WithCancel(ctx)
		cancel()
		requireNoError(t, client.DeleteSnapshot(cancelledCtx, "made", nil))
		requireNoError(t, client.DeleteSnapshot(ctx, "made", nil))
		assertErrorIs(t, getError(client.Snapshot(ctx, "made")), rfb.ErrNotFound)

		shortCtx, cancel := context.WithTimeout(ctx, 150*time.Millisecond)
		defer cancel()
		assertErrorIs(t, requireErrorAs[*rfb.TransportError](t, getError(client.WaitSnapshot(shortCtx, "made"))), context.DeadlineExceeded)
	})
}

func TestSnapshotWithoutInfoRouteFallsBackToList(t *testing.T) {
	client := newClientForHandler(t, rfb.Options{}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/snapshots/plain" {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		newReplyHandler(200, `{"tag":"plain","dir":"/s","status":"Ready","created_at_unix":9,"pause_ms":5,"digest":"d","provenance":{"by":1}}`)(w, r)
	})
	assertEqual(t, "the snapshot", must(client.Snapshot(t.Context(), "plain"))(t), &rfb.Snapshot{
		Tag: "plain", Dir: "/s", Status: "ready", Bootable: true, CreatedAt: time.Unix(9, 0),
		PauseTime: 5 * time.Millisecond, Digest: "d", Provenance: json.RawMessage(`{"by":1}`),
	})
	assertErrorIs(t, getError(client.Snapshot(t.Context(), "other")), rfb.ErrNotFound)
	assertEqual(t, "a snapshot that is only listed", must(newListSequenceClient(t, `[{"tag":"old"}]`).Snapshot(t.Context(), "old"))(t).Bootable, true)
}

func TestWaitSnapshotPollsWhileMissingOrWriting(t *testing.T) {
	const twice = `[{"tag":"s","dir":"half","status":"ready","bootable":true},{"tag":"s","status":"writing","bootable":false}]`
	client := newListSequenceClient(t, `[]`, twice, `[{"tag":"s","dir":"whole","status":"ready"}]`)
	assertEqual(t, "the snapshot", must(client.WaitSnapshot(t.Context(), "s"))(t).Dir, "whole")
	assertEqual(t, "the list", must(newListSequenceClient(t, twice).ListSnapshots(t.Context()))(t), []rfb.Snapshot{{Tag: "s", Status: "writing"}})
}

func TestWaitSnapshotDistinguishesInProgressFromFailed(t *testing.T) {
	const empty = `[{"tag":"s","status":"failed","bootable":false,"warning":"snapshot is not bootable: missing vmstate: /s/vmstate"}]`
	assertEqual(t, "bootable", must(newListSequenceClient(t, empty, empty, `[{"tag":"s"}]`).WaitSnapshot(t.Context(), "s"))(t).Bootable, true)

	recorded := newClientForHandler(t, rfb.Options{}, func(w http.ResponseWriter, r *http.Request) {
		newReplyHandler(200, map[string]string{"/v1/snapshots": empty, "/v1/snapshots/s/info": `{"tag":"s","created_at_unix":9}`}[r.URL.Path])(w, r)
	})
	assertErrorContains(t, requireErrorAs[*rfb.RemoteError](t, getError(recorded.WaitSnapshot(t.Context(), "s"))), "missing vmstate")
}

func TestWaitSnapshotReportsWarningAndDefaultsToBootable(t *testing.T) {
	client := newListSequenceClient(t, `[
		{"tag":"failed","status":"failed","warning":"background bulk-copy failed"},
		{"tag":"unbootable","status":"ready","bootable":false,"warning":"missing rootfs"},
		{"tag":"released","status":"ready"}, {"tag":"ancient"}]`)
	for tag, warning := range map[string]string{"failed": "background bulk-copy failed", "unbootable": "missing rootfs"} {
		assertErrorContains(t, requireErrorAs[*rfb.RemoteError](t, getError(client.WaitSnapshot(t.Context(), tag))), warning)
	}
	for _, tag := range []string{"released", "ancient"} {
		assertEqual(t, tag+" is bootable", must(client.WaitSnapshot(t.Context(), tag))(t).Bootable, true)
	}
}

func TestUnexpectedReplySchemaReturnsDecodeError(t *testing.T) {
	for _, body := range []string{`{}`, `null`, `<html>`, ``} {
		ctx, client := t.Context(), newClientForHandler(t, rfb.Options{}, newReplyHandler(200, body))
		for _, err := range []error{
			getError(client.ListSnapshots(ctx)), getError(client.Snapshot(ctx, "s")), getError(client.ListSandboxes(ctx)),
			getError(client.CreateSandbox(ctx, "s", nil)), getError(client.CreateSnapshot(ctx, "s", "kernel", "rootfs", nil)),
		} {
			requireErrorAs[*rfb.DecodeError](t, err)
		}
	}
}

func TestCancelledCreateSnapshotIsRolledBack(t *testing.T) {
	const route = "POST /v1/snapshots"
	server := newGatedServer(t, route)
	server.cancelWhileBlocked(t, func(ctx context.Context) error {
		opts := &rfb.CreateSnapshotOptions{Writable: true, Tap: "tap0", BootWait: 1500 * time.Millisecond}
		return getError(server.Client().CreateSnapshot(ctx, "new", ".", "..", opts))
	})
	requireNoError(t, server.Client().Close())
	assertEqual(t, "the request", getRequestBodies(server.Server, route), []string{`{"tag":"new","kernel":".","rootfs":"..","rw":true,"tap":"tap0","boot_wait_secs":2}`})
	assertEqual(t, "deletes", countRequests(server.Server, "DELETE /v1/snapshots/{tag}"), 1)
	assertEqual(t, "remaining snapshots", listSnapshotTags(t, server.Server), []string{"base"})
}

func TestDeleteParentSnapshotRequiresForceOrCascade(t *testing.T) {
	for opts, left := range map[rfb.DeleteSnapshotOptions][]string{{}: {"base", "child"}, {Force: true}: {"child"}, {Cascade: true}: nil} {
		server := rfbtest.NewServer(t, nil)
		// Only other clients make chained snapshots.
		chain := must(http.NewRequest(http.MethodPost, server.URL+"/v1/sandboxes/"+newSandbox(t, server.Client()).ID()+"/branch",
			strings.NewReader(`{"tag":"child","mode":"diff","parent_tag":"base"}`)))(t)
		chain.Header, chain.Close = http.Header{"Authorization": {"Bearer " + server.Token}, "Content-Type": {"application/json"}}, true
		must(new(http.Transport).RoundTrip(chain))(t).Body.Close()

		if err := server.Client().DeleteSnapshot(t.Context(), "base", &opts); opts.Force || opts.Cascade {
			requireNoError(t, err)
		} else {
			assertErrorContains(t, err, "409", "child")
		}
		assertEqual(t, "remaining snapshots", listSnapshotTags(t, server), left)
	}
}
