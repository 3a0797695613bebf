//go:build interop

package codesandbox

import (
	"bytes"
	"os/exec"
	"testing"

	"github.com/rfb/rfb/internal/dockerfile"
	"github.com/rfb/rfb/internal/fake/cloud"
	"github.com/rfb/rfb/internal/fake/codesandboxtest"
)

func (f *fixture) runVendorScript(script string, args ...string) {
	f.Helper()
	f.fake.SetTiming(codesandboxtest.Late)
	cloud.RunNode(f, "codesandbox", script, []string{"CSB_API_KEY=" + f.fake.Key, "CSB_BASE_URL=" + f.fake.URL}, args...)
}

func TestVendorSDKSharesSandboxWithClient(t *testing.T) {
	f := newFixture(t)
	sb, data := f.createSandbox(nil), generateRandomBytes(3*chunkSize)
	assertNoError(t, sb.WriteFile(t.Context(), "from-sbx", data, nil))
	f.runVendorScript("sdk.mjs", sb.ID())
	if got, err := sb.ReadFile(t.Context(), "from-sdk"); err != nil || !bytes.Equal(got, data) {
		t.Errorf("got %d bytes or other contents, %v, expected %d", len(got), err, len(data))
	}
	f.assertSandboxIDs(sb.ID())
}

func TestVendorCLITemplateIsReusedByClient(t *testing.T) {
	if _, err := exec.LookPath("unzip"); err != nil {
		t.Skip("the vendor's CLI runs unzip in the sandbox")
	}
	f := newFixture(t)
	build, err := dockerfile.FromImage("alpine")
	assertNoError(t, err)
	f.runVendorScript("build.mjs", "alpine", "sbx@"+build.Name)
	f.createSandbox(newImageOptions("alpine"))
	f.assertBuildCount(1)
	if got := f.fake.ListBuilds()[0].Dockerfile; got != "FROM alpine\n" {
		t.Errorf("got the Dockerfile %q, expected the vendor CLI's", got)
	}
}
