package conformance

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// Only TestRealGuest may use the controller that the environment names.
var realURL, realToken, realAgentToken = popEnv("FORKD_URL"), popEnv("FORKD_TOKEN"), popEnv("FORKD_AGENT_TOKEN")

func popEnv(name string) string {
	defer os.Unsetenv(name)
	return os.Getenv(name)
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must is used as must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		requireNoError(t, err)
		return value
	}
}

func getError[T any](_ T, err error) error { return err }

func assertEqual[T any](t testing.TB, description string, got, expected T) {
	t.Helper()
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("%s: got %.300s, expected %.300s", description, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", expected))
	}
}

func assertErrorIs(t testing.TB, err, cause error) {
	t.Helper()
	if !errors.Is(err, cause) {
		t.Errorf("got error %v, expected one that matches %q", err, cause)
	}
}

func requireErrorAs[E error](t testing.TB, err error) (class E) {
	t.Helper()
	if !errors.As(err, &class) {
		t.Fatalf("got error %v (%[1]T), expected a %T", err, class)
	}
	return class
}

func newClient(t testing.TB, opts *rfb.Options) *rfb.RfbClient {
	client := must(rfb.NewClient(opts))(t)
	t.Cleanup(func() { requireNoError(t, client.Close()) })
	return client
}

func newSandbox(t testing.TB, client *rfb.RfbClient) *rfb.Sandbox {
	t.Helper()
	return must(client.CreateSandbox(t.Context(), "base", nil))(t)
}

// runOnConfigs runs test on a new server for each configuration. fault may be nil.
func runOnConfigs(t *testing.T, paths []guestConfig, fault func(rfbtest.Request) rfbtest.Fault, test func(*testing.T, *rfbtest.Server)) {
	skipUnlessLinux(t)
	for _, p := range paths {
		t.Run(p.name, func(t *testing.T) {
			p.options.Fault = fault
			test(t, rfbtest.NewServer(t, &p.options))
		})
	}
}

func countRequests(server *rfbtest.Server, op string) (n int) {
	for _, request := range server.Requests() {
		if request.Op == op {
			n++
		}
	}
	return n
}

func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", description)
		}
	}
}

// newRandomReader returns a reproducible stream of size bytes.
func newRandomReader(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func getAllByteValues() []byte {
	values := make([]byte, 256)
	for i := range values {
		values[i] = byte(i)
	}
	return values
}

// A resourceUsage counts the goroutines of the process and, where /proc exists, its descriptors.
type resourceUsage struct{ goroutines, descriptors int }

func getResourceUsage() resourceUsage {
	descriptors, _ := os.ReadDir("/proc/self/fd")
	return resourceUsage{runtime.NumGoroutine(), len(descriptors)}
}

func (u resourceUsage) isWithin(limit resourceUsage) bool {
	return u.goroutines <= limit.goroutines && u.descriptors <= limit.descriptors
}

// newUnpooledTransport disables keep-alives, so that any open connection is a leak.
func newUnpooledTransport() *http.Transport { return &http.Transport{DisableKeepAlives: true} }

// assertNoLeaksOnCleanup fails the test if resource usage has grown at its end. The test must not be parallel.
func assertNoLeaksOnCleanup(t *testing.T) {
	before := getResourceUsage()
	t.Cleanup(func() { waitForResourceUsage(t, before) })
}

func waitForResourceUsage(t *testing.T, before resourceUsage) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		now := getResourceUsage()
		if now.isWithin(before) {
			return
		}
		if time.Now().After(deadline) {
			stacks := make([]byte, 16<<10)
			t.Fatalf("leak: %+v grew to %+v\n%s", before, now, stacks[:runtime.Stack(stacks, true)])
		}
	}
}

func getLiveHeapBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
