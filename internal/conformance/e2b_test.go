package conformance

import (
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/e2btest"
	"github.com/rfb/rfb/platform/e2b"
)

var _ = registerTarget(target{name: "e2b", hostedName: "E2B", start: startE2B})

func startE2B(t *testing.T) testHost {
	fake := e2btest.NewServer(t)
	platform, err := e2b.New(&e2b.Options{APIKey: fake.Key, Domain: e2btest.Domain, BaseURL: fake.URL, SandboxURL: fake.EnvdURL})
	if err != nil {
		t.Fatal(err)
	}
	return testHost{options: &rfb.Options{Platform: platform}, listSandboxIDs: fake.ListSandboxIDs}
}
