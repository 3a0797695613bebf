//go:build unix

package blackbox

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

func (s *session) assertBuildCount(expected int) {
	s.Helper()
	if builds := s.getCloudFake().ListBuilds(); len(builds) != expected {
		s.Fatalf("%d builds, expected %d", len(builds), expected)
	}
}

// The fakes' object store rejects a PUT without a length, and fails the test if it sees the key.
func TestDockerfileBuildSendsOnlyCopiedFiles(t *testing.T) {
	runOnTargets(t, clouds, func(s *session) {
		s.writeFile("app/Dockerfile", "FROM debian:12\nCOPY a b ./\nCOPY *.txt /t/\nADD x /x\nENV Q=\"a b\"\n")
		sources := []string{"a", "b", "one.txt", "two.txt", "x"}
		for _, name := range append(sources, "secret") {
			s.writeFile("app/"+name, "content of "+name)
		}
		create := func() *process { return s.newCommand("create", "--dockerfile", "app/Dockerfile") }
		create().assertExitCode(0).assertStderrContains(`source:   dockerfile app/Dockerfile (base: debian:12) → template "sbx-debian-12-`)
		build := s.getCloudFake().ListBuilds()[0]
		sent := slices.Collect(maps.Values(build.Files))
		for _, name := range append(sources, "secret") {
			if slices.Contains(sent, "content of "+name) != (name != "secret") {
				s.Errorf("unexpected presence or absence of %s: the build got %q", name, build.Files)
			}
		}
		if build.Env["Q"] != "a b" {
			s.Errorf("the build's variables are %q", build.Env)
		}

		create().assertExitCode(0)
		s.assertBuildCount(1)
		s.writeFile("app/b", "edited")
		create().assertExitCode(0)
		s.assertBuildCount(2)
		if s.getCloudFake().ListBuilds()[1].Name == build.Name {
			s.Errorf("the name is still %s", build.Name)
		}

		s.assertNoError(os.Remove(s.getLocalPath("app/b")))
		requests := s.countRequests()
		create().assertExitCode(2).assertStderrContains("line 2")
		s.writeFile("app/Dockerfile", "FROM a\r\nRUN x \\\r\n y\r\nfrom b\r\n")
		s.newCommand("create", "--dockerfile", "app/Dockerfile", "--json").assertExitCode(2).assertJSONError("DOCKERFILE_INVALID", "multi-stage", "line 4")
		if s.countRequests() != requests {
			s.Error("an invalid Dockerfile caused a request")
		}
	})
}

func TestCreateReusesOnlySuccessfulBuild(t *testing.T) {
	runOnTargets(t, clouds, func(s *session) {
		s.writeFile("Dockerfile", "FROM node:20-alpine\nRUN echo hi\n")
		s.getCloudFake().FailNextBuild()
		s.newCommand("create", "--dockerfile", "Dockerfile", "--json").assertExitCode(3).assertJSONError("PLATFORM_ERROR")
		s.assertSandboxCount(0)
		s.newCommand("create", "--dockerfile", "Dockerfile", "--json").assertExitCode(0).assertStdoutContains(`→ template \"sbx-node-20-alpine-e0a1c013\"`).decodeDocument()
		s.assertBuildCount(2)
		s.createSandbox("--dockerfile", "Dockerfile", "--force-rebuild").newSandboxCommand("run", "echo hi").assertExitCode(0).assertStdout("hi\n")
		s.assertBuildCount(3)
	})
}

func TestCreateFromImageReportsSource(t *testing.T) {
	runOnTargets(t, clouds, func(s *session) {
		expected := `image python:3.12-slim → template "sbx-python-3-12-slim-1d044754"`
		if s.platform == "daytona" {
			expected = "image: python:3.12-slim"
		}
		p := s.newCommand("create", "--image", "python:3.12-slim", "--json").assertExitCode(0)
		if !strings.HasPrefix(p.decodeDocument().SourceDescription, expected) {
			p.failTest("expected the source %s", expected)
		}
		s.assertSandboxCount(1)
	})
}
