package conformance

import (
	"testing"

	"github.com/rfb/rfb/internal/fake/unprivileged"
)

func TestLocalPlatformAsOrdinaryUser(t *testing.T) {
	t.Parallel()
	unprivileged.RerunTests(t, "-test.run", "^Test(Behavior|Created|SandboxEnv|FindSandboxes|TTL|NetworkIs|ForkInheritsFiles|Suspended)/^local$")
}
