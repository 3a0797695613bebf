//go:build unix

package blackbox

import (
	"strings"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/fake/codesandboxtest"
	"github.com/rfb/rfb/internal/fake/daytonatest"
	"github.com/rfb/rfb/internal/fake/e2btest"
	"github.com/rfb/rfb/platform/codesandbox"
	"github.com/rfb/rfb/platform/daytona"
	"github.com/rfb/rfb/platform/e2b"
	"github.com/rfb/rfb/platform/local"
)

// newSDKClient returns a client of the session's fake, and a tag to create from.
func (s *session) newSDKClient() (client *rfb.RfbClient, tag string) {
	getenv := func(name string) string {
		for _, entry := range s.env {
			if value, found := strings.CutPrefix(entry, name+"="); found {
				return value
			}
		}
		s.Fatalf("the fake does not set %s", name)
		return ""
	}
	opts := new(rfb.Options)
	var err error
	switch s.platform {
	case "daytona":
		opts.Platform, err = daytona.New(&daytona.Options{APIKey: getenv("DAYTONA_API_KEY"), BaseURL: getenv("DAYTONA_API_URL")})
	case "e2b":
		opts.Platform, err = e2b.New(&e2b.Options{APIKey: getenv("E2B_API_KEY"), BaseURL: getenv("E2B_API_URL"), SandboxURL: getenv("E2B_SANDBOX_URL")})
	case "codesandbox":
		opts.Platform, err = codesandbox.New(&codesandbox.Options{APIKey: getenv("CODESANDBOX_API_KEY"), BaseURL: getenv("CODESANDBOX_API_URL")})
	case "local":
		opts.Platform, err = local.New(&local.Options{StateDir: s.fake.(localStore).GetPersistentDir(), Persistent: true})
	default:
		opts, tag = s.getForkdFake().ClientOptions(), "base"
	}
	s.assertNoError(err)
	client, err = rfb.NewClient(opts)
	s.assertNoError(err)
	s.Cleanup(func() { client.Close() })
	return client, tag
}

func TestSDKConnectsToSbxSandbox(t *testing.T) {
	runOnTargets(t, allTargets, func(s *session) {
		s = s.createSandbox("--env", "A=stored")
		jobID := s.newSandboxCommand("run", "--background", "echo from sbx | tee file").assertExitCode(0).getLine()
		client, _ := s.newSDKClient()
		sb, err := client.Connect(s.Context(), s.id, rfb.TransportAuto)
		s.assertNoError(err)
		job, err := sb.GetJob(s.Context(), jobID)
		s.assertNoError(err)
		s.assertNoError(job.FollowOutput(s.Context(), nil, nil))

		s.newSandboxCommand("stop").assertExitCode(0)
		sb, err = client.Connect(s.Context(), s.id, rfb.TransportAuto)
		s.assertNoError(err)
		const expected = "from sbx\nstored\n"
		if got, err := sb.Command(s.Context(), "sh", "-c", "cat file; echo $A").Output(); err != nil || string(got) != expected || sb.ID() != s.id {
			s.Errorf("got %q, %v from %s, expected %q from %s", got, err, sb.ID(), expected, s.id)
		}
	})
}

func TestSbxUsesSDKSandbox(t *testing.T) {
	runOnTargets(t, allTargets, func(s *session) {
		client, tag := s.newSDKClient()
		sb, err := client.CreateSandbox(s.Context(), tag, &rfb.CreateOptions{Env: map[string]string{"A": "stored"}})
		s.assertNoError(err)
		job, err := sb.StartJob(s.Context(), []string{"sh", "-c", "echo from the SDK | tee file"}, nil)
		s.assertNoError(err)

		s = s.withSandboxID(sb.ID())
		s.newCommand("ps").assertExitCode(0).assertStdoutContains("\n" + sb.ID() + " ")
		s.newSandboxCommand("result", "--wait", job.ID()).assertExitCode(0).assertStdout("from the SDK\n")
		s.newSandboxCommand("run", "cat file; echo $A").assertExitCode(0).assertStdout("from the SDK\nstored\n")
		s.newSandboxCommand("destroy", "--yes").assertExitCode(0).assertStdout("destroyed: " + sb.ID() + "\n")
		s.assertSandboxCount(0)
	})
}

func TestHostedSandboxHasNetworkAndPublicPreviews(t *testing.T) {
	runOnSandboxes(t, clouds, func(s *session) {
		s.newSandboxCommand("preview", "--port", "3000").assertExitCode(0).assertStderrOmits("warning")
		var isOpen bool
		switch fake := s.fake.(type) {
		case *e2btest.Server:
			isOpen = fake.AllowsOutbound(s.id, "example.com")
		case *daytonatest.Server:
			isOpen = fake.GetNetwork(s.id) == daytonatest.Network{}
		case *codesandboxtest.Server:
			isOpen = fake.IsPreviewAllowed(s.id, nil)
		}
		if !isOpen {
			s.Error("the sandbox has the SDK's restrictive default")
		}
	})
}

// The fixtures are written as "Stored formats" in docs/sbx.md describes them.

func TestResultReadsJobFormat1(t *testing.T) {
	runOnSandboxes(t, targets, func(s *session) {
		const id = "abcdefghijklmnop"
		s.newSandboxCommand("run", `mkdir -m 700 "$TMPDIR/.rfb-job1-`+id+`" && cd "$_" && echo out >out && echo err >err && touch in over.0 exit.4`).assertExitCode(0)
		s.newSandboxCommand("result", id).assertExitCode(4).assertStdout("out\n").assertStderrContains("err\nexit code: 4\n")
		s.newSandboxCommand("run", `cd "$TMPDIR/.rfb-job1-`+id+`" && mv exit.4 exit.signal`).assertExitCode(0)
		s.newSandboxCommand("result", id, "--wait").assertExitCode(255).assertStdout("out\n").assertStderrContains("exit code: -1\n")
	})
}

func TestRunReadsStoredEnvFile(t *testing.T) {
	runOnTargets(t, []target{forkdAgent, forkdRemote}, func(s *session) {
		s = s.createSandbox("--env", "A=1")
		s.newSandboxCommand("run", `printf %s '{"A":"\u003ca\u0026b\n"}' >"$TMPDIR/.`+s.id+`.json"`).assertExitCode(0)
		s.newSandboxCommand("run", `printf %s "$A"`).assertExitCode(0).assertStdout("<a&b\n")
	})
}
