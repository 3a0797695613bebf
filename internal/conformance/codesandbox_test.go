package conformance

import (
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/codesandboxtest"
	"github.com/rfb/rfb/platform/codesandbox"
)

var _ = registerTarget(target{name: "codesandbox", hostedName: "CodeSandbox", start: startCodeSandbox})

func startCodeSandbox(t *testing.T) testHost {
	fake := codesandboxtest.NewServer(t)
	platform, err := codesandbox.New(&codesandbox.Options{APIKey: fake.Key, BaseURL: fake.URL})
	if err != nil {
		t.Fatal(err)
	}
	return testHost{options: &rfb.Options{Platform: platform}, listSandboxIDs: fake.ListSandboxIDs}
}
