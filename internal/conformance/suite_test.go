package conformance

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/rfbtest"
)

// The behavior suite is one list of cases that runs unchanged on every guest,
// fake or real. The support table in docs/platforms.md lists the unsupported features.

type guestConfig struct {
	name    string
	options rfbtest.Options
}

var guestConfigs = []guestConfig{
	{"agent", rfbtest.Options{}},
	{"zbrt", rfbtest.Options{Guest: rfbtest.ZBRTGuest}},
	{"stock", rfbtest.Options{Guest: rfbtest.StockAgent}},
	{"stock-proxied", rfbtest.Options{Guest: rfbtest.StockAgent, Remote: true, Controller: rfbtest.ReleasedController}},
	{"agent-proxied", rfbtest.Options{Remote: true}},
	{"agent-minimal", rfbtest.Options{BareImage: true}},
	{"zbrt-minimal", rfbtest.Options{Guest: rfbtest.ZBRTGuest, BareImage: true}},
	{"agent-proxied-minimal", rfbtest.Options{Remote: true, BareImage: true}},
	{"agent-old", rfbtest.Options{Guest: rfbtest.OldRFBAgent}},
	{"zbrt-old", rfbtest.Options{Guest: rfbtest.OldZBRTGuest}},
	{stockWithoutHelper, rfbtest.Options{Guest: rfbtest.StockAgent, Fault: rejectHelper}},
}

// skipUnlessLinux skips a test that runs the SDK's scripts, which are for Linux guests, on this machine.
func skipUnlessLinux(t testing.TB) {
	if runtime.GOOS != "linux" {
		t.Skip("the fake guests' commands need Linux")
	}
}

// mainConfigs are the five configurations with current guests and POSIX utilities.
var mainConfigs = guestConfigs[:5]

// A behavior is one test case. It is skipped if a requirement is unsupported.
type behavior struct {
	name         string
	requirements []string // support table rows; "utilities" excludes minimal images, "current" excludes old guests
	run          func(*testing.T, *testSandbox)
}

var allBehaviors []behavior

// registerBehaviors is used as "var _ = registerBehaviors(...)", once per file.
func registerBehaviors(list ...behavior) bool {
	allBehaviors = append(allBehaviors, list...)
	return true
}

// A testSandbox is a sandbox under test, with a directory private to one case.
type testSandbox struct {
	*rfb.Sandbox
	target
	client *rfb.RfbClient
	guest  rfb.GuestInfo
	dir    string
}

func TestBehavior(t *testing.T) {
	runOnTargets(t, func(t *testing.T, target target, host testHost) {
		client := newClient(t, host.options)
		runBehaviors(t, allBehaviors, target, client, must(client.CreateSandbox(t.Context(), target.tag, nil))(t))
	})
}

// TestRealGuest runs the suite on the guest at $RFB_TEST_GUEST, or on a new
// sandbox from snapshot $RFB_TEST_SNAPSHOT of the controller at $FORKD_URL.
func TestRealGuest(t *testing.T) {
	addr, tag := os.Getenv("RFB_TEST_GUEST"), os.Getenv("RFB_TEST_SNAPSHOT")
	if addr == "" && tag == "" {
		t.Skip("neither RFB_TEST_GUEST nor RFB_TEST_SNAPSHOT is set")
	}
	client, transport := newClient(t, &rfb.Options{BaseURL: realURL, Token: realToken, AgentToken: realAgentToken}), rfb.Transport(os.Getenv("RFB_TEST_TRANSPORT"))
	var sb *rfb.Sandbox
	if addr != "" {
		sb = must(client.Attach(addr, transport))(t)
	} else {
		sb = must(client.CreateSandbox(t.Context(), tag, &rfb.CreateOptions{Transport: transport, PerChildNetns: true}))(t)
		t.Cleanup(func() { requireNoError(t, sb.Delete(t.Context())) })
	}
	runBehaviors(t, allBehaviors, target{minimalImage: os.Getenv("RFB_TEST_BARE") != "", old: os.Getenv("RFB_TEST_OLD") != "", isReal: true}, client, sb)
}

func runBehaviors(t *testing.T, behaviors []behavior, target target, client *rfb.RfbClient, sb *rfb.Sandbox) {
	guest := must(sb.Guest(t.Context()))(t)
	t.Logf("%+v", guest)
	for _, b := range behaviors {
		t.Run(b.name, func(t *testing.T) {
			s := &testSandbox{Sandbox: sb, target: target, client: client, guest: guest, dir: "case-" + rand.Text()}
			for _, requirement := range b.requirements {
				if !s.hasFeature(t, requirement) {
					t.Skipf("requires %s", requirement)
				}
			}
			t.Parallel()
			if s.hasFeature(t, "Files") {
				requireNoError(t, s.WriteFile(t.Context(), s.joinPath(".keep"), nil, nil))
			}
			b.run(t, s)
		})
	}
}

func (s *testSandbox) joinPath(name string) string { return path.Join(s.dir, name) }

func (s *testSandbox) isDirectAgent(agent rfb.Agent) bool {
	return s.guest.Agent == agent && s.guest.Transport != rfb.TransportController
}

func (s *testSandbox) getTableColumn() string {
	if s.hostedName != "" {
		return s.hostedName
	}
	name := map[rfb.Agent]string{rfb.AgentRFB: "RFB agent", rfb.AgentZeroBoot: "ZBRT", rfb.AgentStock: "Stock agent"}[s.guest.Agent]
	if s.guest.Agent == rfb.AgentRFB && s.guest.Transport == rfb.TransportController {
		name += ", proxied"
	}
	if s.minimalImage {
		name += ", minimal"
	}
	return name
}

func (s *testSandbox) hasFeature(t *testing.T, requirement string) bool {
	switch requirement {
	case "utilities":
		return !s.minimalImage
	case "current":
		return !s.old
	case "PTY":
		if s.name == stockWithoutHelper {
			return false
		}
	}
	cell := must(loadSupportTable())(t)[requirement][s.getTableColumn()]
	if cell == "" {
		t.Fatalf("docs/platforms.md has no cell for %q on %q", requirement, s.getTableColumn())
	}
	return cell != "no"
}

// runScript runs a script in the case's directory.
func (s *testSandbox) runScript(t *testing.T, script string) *rfb.ExecResult {
	t.Helper()
	return must(s.Exec(t.Context(), []string{"sh", "-c", script}, &rfb.ExecOptions{Dir: s.dir}))(t)
}

// loadSupportTable maps row and column to a cell of the support table in docs/platforms.md.
var loadSupportTable = sync.OnceValues(func() (map[string]map[string]string, error) {
	page, err := os.ReadFile("../../docs/platforms.md")
	table := map[string]map[string]string{}
	var columns []string
	for line := range strings.Lines(string(page)) {
		cells := strings.Split(strings.TrimSpace(line), "|")
		switch {
		case len(cells) == 1 && columns != nil:
			return table, nil
		case len(cells) == 1 || cells[1] == "---":
		case columns == nil && strings.HasPrefix(line, "| |"):
			columns = cells
		case columns != nil:
			row := map[string]string{}
			for i, cell := range cells {
				row[strings.TrimSpace(columns[i])] = strings.TrimSpace(cell)
			}
			table[strings.TrimSpace(cells[1])] = row
		}
	}
	return nil, cmp.Or(err, errors.New("docs/platforms.md has no table"))
})
