package conformance

import (
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/daytonatest"
	"github.com/rfb/rfb/platform/daytona"
)

var _ = registerTarget(target{name: "daytona", hostedName: "Daytona", start: startDaytona})

func startDaytona(t *testing.T) testHost {
	fake := daytonatest.NewServer(t)
	platform, err := daytona.New(&daytona.Options{APIKey: fake.Key, BaseURL: fake.URL + "/api"})
	if err != nil {
		t.Fatal(err)
	}
	return testHost{options: &rfb.Options{Platform: platform}, listSandboxIDs: fake.ListSandboxIDs}
}
