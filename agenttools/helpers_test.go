//go:build linux

package agenttools_test

import (
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/agenttools"
	"github.com/rfb/rfb/internal/fake/codesandboxtest"
	"github.com/rfb/rfb/internal/fake/daytonatest"
	"github.com/rfb/rfb/internal/fake/e2btest"
	"github.com/rfb/rfb/platform/codesandbox"
	"github.com/rfb/rfb/platform/daytona"
	"github.com/rfb/rfb/platform/e2b"
	"github.com/rfb/rfb/platform/local"
	"github.com/rfb/rfb/rfbtest"
)

// A target creates a sandbox on one platform, or with one shell.
type target struct {
	name   string
	create func(*testing.T) *rfb.Sandbox
}

var (
	localTarget  = target{"local", func(t *testing.T) *rfb.Sandbox { return createLocalSandbox(t, nil) }}
	shellTargets = []target{localTarget, newShellTarget("dash"), newShellTarget("busybox")}
	fullTargets  = append(slices.Clone(shellTargets),
		newForkdTarget("agent", rfbtest.Options{}),
		newForkdTarget("zbrt", rfbtest.Options{Guest: rfbtest.ZBRTGuest}),
		newForkdTarget("stock", rfbtest.Options{Guest: rfbtest.StockAgent, Remote: true}),
		target{"e2b", func(t *testing.T) *rfb.Sandbox {
			fake := e2btest.NewServer(t)
			return createOnPlatform(t, nil)(e2b.New(&e2b.Options{APIKey: fake.Key, Domain: e2btest.Domain, BaseURL: fake.URL, SandboxURL: fake.EnvdURL}))
		}},
		target{"daytona", func(t *testing.T) *rfb.Sandbox {
			fake := daytonatest.NewServer(t)
			return createOnPlatform(t, nil)(daytona.New(&daytona.Options{APIKey: fake.Key, BaseURL: fake.URL + "/api"}))
		}},
		target{"codesandbox", func(t *testing.T) *rfb.Sandbox {
			fake := codesandboxtest.NewServer(t)
			return createOnPlatform(t, nil)(codesandbox.New(&codesandbox.Options{APIKey: fake.Key, BaseURL: fake.URL}))
		}},
	)
	minimalTarget = newForkdTarget("minimal", rfbtest.Options{BareImage: true})
)

func selectTargets(names ...string) []target {
	return slices.DeleteFunc(append(slices.Clone(fullTargets), minimalTarget), func(tg target) bool { return !slices.Contains(names, tg.name) })
}

func newForkdTarget(name string, options rfbtest.Options) target {
	return target{name, func(t *testing.T) *rfb.Sandbox {
		return createSandbox(t, rfbtest.NewServer(t, &options).ClientOptions(), "base", nil)
	}}
}

// newShellTarget is a local sandbox whose PATH has no bash, with program as sh.
func newShellTarget(program string) target {
	return target{program, func(t *testing.T) *rfb.Sandbox {
		if _, err := exec.LookPath("/usr/bin/" + program); err != nil {
			t.Skip(err)
		}
		sb := createLocalSandbox(t, &rfb.CreateOptions{Env: map[string]string{"PATH": "/tmp/bin"}})
		const script = `PATH=/usr/bin; mkdir /tmp/bin; cd /tmp/bin; ln -s "/usr/bin/$0" sh
			for name in cat chmod find ln mkdir mv printenv rm seq sleep touch; do
				if [ "$0" = busybox ] && [ $name != printenv ]; then ln -s /usr/bin/busybox $name; else ln -s /usr/bin/$name .; fi
			done`
		assertNoError(t, sb.Command(t.Context(), "/bin/sh", "-ec", script, program).Run())
		return sb
	}}
}

func createLocalSandbox(t *testing.T, opts *rfb.CreateOptions) *rfb.Sandbox {
	return createOnPlatform(t, opts)(local.New(&local.Options{StateDir: t.TempDir()}))
}

func createOnPlatform(t *testing.T, opts *rfb.CreateOptions) func(rfb.Platform, error) *rfb.Sandbox {
	return func(platform rfb.Platform, err error) *rfb.Sandbox {
		if errors.Is(err, errors.ErrUnsupported) {
			t.Skip(err)
		}
		assertNoError(t, err)
		return createSandbox(t, &rfb.Options{Platform: platform}, "", opts)
	}
}

func createSandbox(t *testing.T, options *rfb.Options, tag string, opts *rfb.CreateOptions) *rfb.Sandbox {
	client, err := rfb.NewClient(options)
	assertNoError(t, err)
	sb, err := client.CreateSandbox(t.Context(), tag, opts)
	assertNoError(t, err)
	t.Cleanup(func() { assertNoError(t, errors.Join(sb.Delete(context.Background()), client.Close())) })
	return sb
}

func assertNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type object = map[string]any

// An agent calls the tools of one sandbox.
type agent struct {
	*testing.T
	sandbox *rfb.Sandbox
	tools   []agenttools.Tool
}

func newAgent(t *testing.T, sb *rfb.Sandbox, opts *agenttools.Options) *agent {
	return &agent{t, sb, agenttools.NewTools(sb, opts)}
}

func runOnTargets(t *testing.T, targets []target, test func(*agent)) {
	t.Parallel()
	for _, tg := range targets {
		t.Run(tg.name, func(t *testing.T) {
			t.Parallel()
			test(newAgent(t, tg.create(t), nil))
		})
	}
}

func (a *agent) getTool(name string) agenttools.Tool {
	a.Helper()
	index := slices.IndexFunc(a.tools, func(tool agenttools.Tool) bool { return tool.Name == name })
	if index < 0 {
		a.Fatalf("there is no tool %s", name)
	}
	return a.tools[index]
}

// callTool takes an object, or JSON text as a string.
func (a *agent) callTool(name string, input any) agenttools.Result {
	a.Helper()
	raw, err := json.Marshal(input)
	assertNoError(a.T, err)
	if text, isText := input.(string); isText {
		raw = []byte(text)
	}
	result, err := a.getTool(name).Call(a.Context(), raw)
	assertNoError(a.T, err)
	return result
}

func (a *agent) assertText(name string, input any, expected string) {
	a.Helper()
	if result := a.callTool(name, input); result.IsError || result.Text != expected {
		a.Errorf("%s %.300v: got %.2000q (IsError %v), expected %.2000q", name, input, result.Text, result.IsError, expected)
	}
}

func (a *agent) assertCorrectable(name string, input any, parts ...string) {
	a.Helper()
	result := a.callTool(name, input)
	if !result.IsError || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(result.Text, part) }) {
		a.Errorf("%s %.300v: got %.2000q (IsError %v), expected an error with %q", name, input, result.Text, result.IsError, parts)
	}
}

// assertOutput runs a script that succeeds, in the default session.
func (a *agent) assertOutput(script, expected string) {
	a.Helper()
	a.assertText("run_shell", object{"script": script}, expected+"[exit code 0]")
}

func (a *agent) writeFiles(files map[string]string) {
	a.Helper()
	for name, content := range files {
		assertNoError(a.T, a.sandbox.WriteFile(a.Context(), name, []byte(content), nil))
	}
}

func (a *agent) assertFile(name, expected string) {
	a.Helper()
	if content, err := a.sandbox.ReadFile(a.Context(), name); err != nil || string(content) != expected {
		a.Errorf("%s contains %.300q (%v), expected %.300q", name, content, err, expected)
	}
}
