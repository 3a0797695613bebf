package conformance

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

var (
	faultsPerCall = flag.Int("faults", 5, "how many faults to inject into each call on each transport")
	seed          = flag.Uint64("seed", 1, "random seed for the faults and the soak test's calls")
)

// A trial is one call under one fault, with a new client.
type trial struct {
	ctx    context.Context
	client *rfb.RfbClient
	*rfb.Sandbox
	name string // unique file name or snapshot tag
}

// A faultedCall either returns expected or fails.
type faultedCall struct {
	name     string
	do       func(trial) (any, error)
	expected string
	// fileContent is the content of the trial's file if the call took effect exactly once.
	fileContent string
}

var twoChunkText = strings.Repeat("0123456789", 5200)

func getTrialArgv(t trial) []string {
	return []string{"sh", "-c", "echo ran >>" + t.name + "; echo out; exit 3"}
}

func formatExecResult(result *rfb.ExecResult, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return fmt.Sprintf("%d %s", result.ExitCode, result.Stdout), nil
}

var guestCalls = []faultedCall{
	{"Ping", func(t trial) (any, error) { return nil, t.Ping(t.ctx) }, "<nil>", ""},
	{"Exec", func(t trial) (any, error) { return formatExecResult(t.Exec(t.ctx, getTrialArgv(t), nil)) }, "3 out\n", "ran\n"},
	{"Exec with Stdin", func(t trial) (any, error) {
		return formatExecResult(t.Exec(t.ctx, []string{"tee", "-a", t.name}, &rfb.ExecOptions{Stdin: []byte("in")}))
	}, "0 in", "in"},
	{"Eval", func(t trial) (any, error) {
		guest, err := t.Guest(t.ctx)
		if err != nil {
			return nil, err
		}
		if guest.EvalLanguage == "python" {
			result, err := t.Eval(t.ctx, fmt.Sprintf("open(%q, 'a').write('x')", guest.Workdir+"/"+t.name), nil)
			if err == nil && result.ExitCode == 1 { // this agent reports a request that it cannot read as an exception
				err = &rfb.RemoteError{Message: result.StderrText()}
			}
			return formatExecResult(result, err)
		}
		return formatExecResult(t.Eval(t.ctx, "printf x >>"+t.name+"; printf 1", nil))
	}, "0 1", "x"},
	{"Command", func(t trial) (any, error) {
		output, err := t.Command(t.ctx, "sh", getTrialArgv(t)[1:]...).Output()
		if exit := new(rfb.ExitError); errors.As(err, &exit) {
			return formatExecResult(&rfb.ExecResult{ExitCode: exit.ExitCode(), Stdout: output}, nil)
		}
		return "exit 0", err
	}, "3 out\n", "ran\n"},
	{"Ls", func(t trial) (any, error) { return t.Ls(t.ctx, "tree") }, "[{a false 6}]", ""},
	{"Find", func(t trial) (any, error) { return t.Find(t.ctx, "tree", "*") }, "[a]", ""},
	{"Grep", func(t trial) (any, error) { return t.Grep(t.ctx, "tree", "ee") }, "[{a 1 0 needle}]", ""},
	{"Read", func(t trial) (any, error) { return t.Read(t.ctx, "tree/a", &rfb.ReadOptions{MaxBytes: 2}) }, "&{[110 101] true 6}", ""},
	{"Write", func(t trial) (any, error) {
		return t.Write(t.ctx, t.name, []byte("hi"), &rfb.WriteOptions{Append: true})
	}, "2", "hi"},
	{"Upload", func(t trial) (any, error) { return t.Upload(t.ctx, t.name, strings.NewReader(twoChunkText), nil) }, "52000", twoChunkText},
	{"Download", func(t trial) (any, error) {
		var copied bytes.Buffer
		_, err := t.Download(t.ctx, "large", &copied)
		return &copied, err
	}, twoChunkText, ""},
	{"CopyFS", func(t trial) (any, error) {
		return nil, t.CopyFS(t.ctx, ".", fstest.MapFS{"other": {}, t.name: {Data: []byte("copied"), Mode: 0o755}})
	}, "<nil>", "copied"},
	{"FS", func(t trial) (any, error) {
		view := t.FS(t.ctx, "tree")
		entries, err := fs.ReadDir(view, ".")
		if err != nil {
			return nil, err
		}
		content, err := fs.ReadFile(view, "a")
		return fmt.Sprintf("%d %s", len(entries), content), err
	}, "1 needle", ""},
}

var controllerCalls = []faultedCall{
	{"ListSnapshots", func(t trial) (any, error) {
		snapshots, err := t.client.ListSnapshots(t.ctx)
		return len(snapshots), err
	}, "1", ""},
	{"WaitSnapshot", func(t trial) (any, error) {
		snapshot, err := t.client.WaitSnapshot(t.ctx, "base")
		return snapshot != nil && snapshot.Bootable, err
	}, "true", ""},
	{"Connect", func(t trial) (any, error) {
		sb, err := t.client.Connect(t.ctx, t.ID(), rfb.TransportAuto)
		return sb != nil && reflect.DeepEqual(sb.Info(), t.Info()), err
	}, "true", ""},
	{"CreateSandbox", func(t trial) (any, error) {
		sb, err := t.client.CreateSandbox(t.ctx, "base", nil)
		return sb != nil && sb.Info().SnapshotTag == "base", err
	}, "true", ""},
	{"Branch", func(t trial) (any, error) {
		snapshot, err := t.Branch(t.ctx, &rfb.BranchOptions{Tag: t.name})
		return snapshot != nil && snapshot.Tag == t.name, err
	}, "true", ""},
	{"Fork", func(t trial) (any, error) {
		group, err := t.Fork(t.ctx, 1, nil)
		return len(group), err
	}, "1", ""},
	{"Delete", func(t trial) (any, error) { return nil, t.Delete(t.ctx) }, "<nil>", ""},
}

// A faultHarness injects faults into calls on one server.
type faultHarness struct {
	*testing.T
	server    *rfbtest.Server
	listener  net.Listener
	transport rfb.Transport
	id        string
	trials    int
}

func newFaultHarness(t *testing.T, options rfbtest.Options) *faultHarness {
	skipUnlessLinux(t)
	assertNoLeaksOnCleanup(t)
	log.SetOutput(io.Discard) // net/http logs the bytes that invalidBytes pushes past a reply's end
	t.Cleanup(func() { log.SetOutput(os.Stderr) })
	options.Files = fstest.MapFS{"tree/a": {Data: []byte("needle")}, "large": {Data: []byte(twoChunkText)}}
	harness := &faultHarness{T: t, server: rfbtest.NewServer(t, &options), listener: newProxyListener(t)}
	if options.Remote {
		harness.transport = rfb.TransportController
	}
	return harness
}

// runTrial makes one call under fault, and checks its result.
func (r *faultHarness) runTrial(call faultedCall, fault wireFault) (name string, proxy *faultProxy, err error) {
	r.trials++
	name, proxy = fmt.Sprint("trial-", r.trials), &faultProxy{listener: r.listener}
	options := proxy.wrapOptions(r.server.ClientOptions())
	client := must(rfb.NewClient(options))(r)
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	sb := must(client.Connect(ctx, r.id, r.transport))(r)
	proxy.setFault(fault, func() {
		time.AfterFunc(2*time.Millisecond, cancel)
		if call.name == "Delete" { // Delete ignores cancellation, and its own timeout is too long for every trial
			time.AfterFunc(2*time.Millisecond, proxy.close)
		}
	})
	watchdog := time.AfterFunc(time.Minute, func() { panic(fmt.Sprintf("%s hangs after %v", call.name, fault)) })
	defer watchdog.Stop()

	got, err := call.do(trial{ctx, client, sb, name})
	if err == nil && fmt.Sprint(got) != call.expected {
		r.Errorf("%v: false success with %.200q", fault, fmt.Sprint(got))
	}
	if err != nil && (fault.kind == "" || fault.kind == "trickle" || !errors.As(err, new(rfb.RfbError))) {
		r.Errorf("%v: %v (%[2]T)", fault, err)
	}
	proxy.close()
	client.Close()
	options.HTTPTransport.(*http.Transport).CloseIdleConnections()
	return name, proxy, err
}

// listFaults returns every fault kind at every byte offset of a call, shuffled by seed.
func listFaults(byteCounts [2]int) (faults []wireFault) {
	for flow, size := range byteCounts {
		for offset := range size {
			for _, kind := range faultKinds {
				faults = append(faults, wireFault{kind, direction(flow), offset})
			}
		}
	}
	rand.New(rand.NewPCG(*seed, 0)).Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return faults
}

// injectFaults runs try without a fault, to measure the call, and then under faults.
func (r *faultHarness) injectFaults(call faultedCall, try func(wireFault) *faultProxy) {
	faults, injected := listFaults(try(wireFault{}).byteCounts), 0
	for _, fault := range faults[:min(len(faults), *faultsPerCall)] {
		if try(fault).injected {
			injected++
		}
	}
	if r.Logf("%s: injected %d of %d possible faults", call.name, injected, len(faults)); injected == 0 {
		r.Errorf("no fault was injected into %s", call.name)
	}
}

// assertEffectCount checks that the number of effects is consistent with err.
func (r *faultHarness) assertEffectCount(fault wireFault, err error, effects int) {
	if effects > 1 || err == nil && effects == 0 || rfb.SafeToRetry(err) && effects > 0 {
		r.Errorf("%v: it took effect %d times, and reported %v (safe to retry: %t)", fault, effects, err, rfb.SafeToRetry(err))
	}
}

func TestFaultsOnGuestCallsCauseNoFalseSuccess(t *testing.T) {
	for _, p := range mainConfigs {
		t.Run(p.name, func(t *testing.T) {
			harness := newFaultHarness(t, p.options)
			for _, call := range guestCalls {
				t.Run(call.name, func(t *testing.T) {
					if harness.T = t; call.name == "Eval" && p.options.Guest == rfbtest.StockAgent {
						requirePython(t)
					}
					harness.testGuestCall(call)
				})
			}
		})
	}
}

func (r *faultHarness) testGuestCall(call faultedCall) {
	sb := newSandbox(r, r.server.Client())
	defer sb.Delete(r.Context())
	r.id = sb.ID()
	must(sb.GetCapabilities(r.Context()))(r) // installs the helper, so that every trial sends the same bytes
	var checks []func()
	r.injectFaults(call, func(fault wireFault) *faultProxy {
		name, proxy, err := r.runTrial(call, fault)
		checks = append(checks, func() {
			left, _ := os.ReadFile(filepath.Join(r.server.Dir(r.id), name))
			if len(left) > 0 && string(left) != call.fileContent {
				r.Errorf("%v: %s wrote %.100q, and reported %v", fault, call.name, left, err)
			} else if call.fileContent != "" {
				r.assertEffectCount(fault, err, min(len(left), 1))
			}
		})
		return proxy
	})
	// Run the checks last, to detect delayed effects.
	for _, check := range checks {
		check()
	}
}

func TestFaultsOnControllerCallsCauseNoFalseSuccess(t *testing.T) {
	harness := newFaultHarness(t, rfbtest.Options{})
	clean := harness.server.Client()
	for _, call := range controllerCalls {
		harness.injectFaults(call, func(fault wireFault) *faultProxy {
			harness.id = newSandbox(t, clean).ID()
			name, proxy, err := harness.runTrial(call, fault)
			ids := harness.server.SandboxIDs()
			switch call.name {
			case "CreateSandbox", "Fork":
				harness.assertEffectCount(fault, err, len(ids)-1)
			case "Branch":
				_, missing := clean.Snapshot(t.Context(), name)
				harness.assertEffectCount(fault, err, map[bool]int{true: 1}[missing == nil])
			case "Delete":
				assertEqual(t, fault.String()+": Delete succeeded but the sandbox exists", err == nil && slices.Contains(ids, harness.id), false)
			}
			harness.deleteResources()
			return proxy
		})
	}
}

// deleteResources deletes the trial's sandboxes and snapshots, including those still being created.
func (r *faultHarness) deleteResources() {
	client := r.server.Client()
	for emptyPollCount := 0; emptyPollCount < 3; time.Sleep(200 * time.Microsecond) {
		sandboxes, snapshots := must(client.ListSandboxes(r.Context()))(r), must(client.ListSnapshots(r.Context()))(r)
		if emptyPollCount++; len(sandboxes) > 0 || len(snapshots) > 1 {
			emptyPollCount = 0
		}
		rfb.Group(sandboxes).Delete(r.Context())
		for _, snapshot := range snapshots {
			if snapshot.Tag != "base" {
				client.DeleteSnapshot(r.Context(), snapshot.Tag, nil)
			}
		}
	}
}
