package conformance

import (
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// A target is a platform or a forkd guest that the suite runs on.
type target struct {
	name              string
	hostedName        string // its column of the support table; "" on forkd
	tag               string
	minimalImage, old bool
	isReal            bool // it is not a fake
	start             func(*testing.T) testHost
}

// A testHost is a running fake of a target.
type testHost struct {
	options        *rfb.Options
	listSandboxIDs func() []string
}

var allTargets = listForkdTargets()

// registerTarget is used as "var _ = registerTarget(...)" in each hosted platform's file.
func registerTarget(hosted target) bool {
	allTargets = append(allTargets, hosted)
	return true
}

func listForkdTargets() (targets []target) {
	for _, config := range guestConfigs {
		guest := config.options.Guest
		targets = append(targets, target{
			name: config.name, tag: "base", minimalImage: config.options.BareImage,
			old:   guest == rfbtest.OldRFBAgent || guest == rfbtest.OldZBRTGuest,
			start: func(t *testing.T) testHost { return startForkd(t, config.options) },
		})
	}
	return targets
}

func startForkd(t *testing.T, options rfbtest.Options) testHost {
	server := rfbtest.NewServer(t, &options)
	return testHost{options: server.ClientOptions(), listSandboxIDs: server.SandboxIDs}
}

// runOnTargets runs test in parallel on a new fake of each target.
func runOnTargets(t *testing.T, test func(*testing.T, target, testHost)) {
	skipUnlessLinux(t)
	for _, target := range allTargets {
		t.Run(target.name, func(t *testing.T) {
			t.Parallel()
			test(t, target, target.start(t))
		})
	}
}
