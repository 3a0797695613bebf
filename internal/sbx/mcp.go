package sbx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/mcp"
)

var (
	flagProjectDir = &flag{name: "dir", value: "<dir>", help: "copy this project, less what git ignores, into each new sandbox"}
	flagAllowApply = &flag{name: "allow-apply", help: "let the model write a sandbox's changes to --dir"}
)

var mcpCommand = &command{
	name: "mcp", run: (*app).serveMCP, defaultPlatform: "local",
	flags: []*flag{
		flagPlatform, flagProjectDir, flagAllowApply, flagAllowHost, flagTemplate, flagDockerfile, flagImage,
		flagEnv, flagMemory, flagCPUs, flagOverlayDir, flagNoToolchains,
	},
	summary: "Serve sandbox tools to an MCP client, on stdin and stdout",
	details: "The platform is local unless one is chosen. A model gets a shell, jobs, file tools,\nforks and a diff. Its sandboxes have no network unless --allow-host is given, and\nare deleted when the server ends.",
	examples: []string{
		"claude mcp add sbx -- sbx mcp --dir .",
		"sbx mcp --dir ~/src/app --allow-host npm.example.com --allow-apply",
		"sbx mcp -p e2b --envfile ~/.config/sbx.env",
	},
}

func (a *app) serveMCP(ctx context.Context) error {
	if a.json {
		return newUsageError("mcp takes no --json: its stdout carries the protocol")
	}
	pool, err := a.newSandboxPool(ctx)
	if err != nil {
		return err
	}
	server := &mcp.Server{Name: "sbx", Version: a.version, Instructions: pool.formatInstructions(), Tools: pool.listTools()}
	err = server.Serve(ctx, os.Stdin, a.stdout)
	if ctx.Err() != nil { // a signal is how a client stops its server
		err = nil
	}
	if deleteErr := pool.close(); deleteErr != nil {
		return errors.Join(err, fmt.Errorf("cannot delete the sandboxes: %w", deleteErr))
	}
	return err
}

// newSandboxPool validates the flags. It creates no sandbox, since a client may start a server only to probe it.
func (a *app) newSandboxPool(ctx context.Context) (pool *sandboxPool, err error) {
	pool = &sandboxPool{app: a, entries: map[string]*poolEntry{}}
	switch {
	case a.hasFlag(flagProjectDir) && a.getValue(flagProjectDir) == "":
		return nil, newUsageError("--dir is empty")
	case a.hasFlag(flagProjectDir):
		if pool.localDir, err = a.getProjectDir(a.getValue(flagProjectDir)); err != nil {
			return nil, err
		}
		if pool.remoteDir = "."; a.provider != localProvider {
			pool.remoteDir = "project" // the workspace may be a home directory with other files
		}
	case a.hasFlag(flagAllowApply):
		return nil, newUsageError("--allow-apply needs --dir")
	}
	pool.allowedHosts = a.values[flagAllowHost]
	canLimitNetwork := !slices.Contains(a.provider.unsupportedFlags, flagAllowHost)
	if !canLimitNetwork {
		if !slices.Equal(pool.allowedHosts, []string{"*"}) {
			return nil, newUsageError("%s cannot limit a sandbox's network; to accept that, pass only --allow-host '*'", a.provider.displayName)
		}
		delete(a.values, flagAllowHost)
	}
	if pool.request, err = a.parseCreateRequest(); err != nil {
		return nil, err
	}
	if pool.request.isTemporary = true; canLimitNetwork {
		pool.request.Network = &rfb.Network{AllowedHosts: pool.allowedHosts}
	}
	if err := a.openClient(pool.request); err != nil {
		return nil, err
	}
	if err := cmp.Or(a.checkNetwork(ctx, pool.request.Network), a.provider.prepareCreate(a, ctx, pool.request)); err != nil {
		return nil, err
	}
	pool.ctx, pool.cancel = context.WithCancel(ctx)
	return pool, nil
}

// checkNetwork reports an invalid --allow-host to the user, and not later to the model.
// With a canceled context, a create only validates its options.
func (a *app) checkNetwork(ctx context.Context, network *rfb.Network) error {
	if network == nil || len(network.AllowedHosts) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	if _, err := a.client.CreateSandbox(ctx, "", &rfb.CreateOptions{Network: network}); hasType[*rfb.ValidationError](err) {
		return fmt.Errorf("--allow-host: %w", err)
	}
	return nil
}

func (p *sandboxPool) formatInstructions() string {
	sentences := []string{
		"These tools work in isolated Linux sandboxes, which are deleted when this server ends.",
		fmt.Sprintf("The sandbox %q is the default, and is created on first use.", defaultSandboxName),
	}
	if len(p.allowedHosts) == 0 {
		sentences = append(sentences, "There is no network; only the user can allow hosts, with sbx mcp --allow-host.")
	} else {
		sentences = append(sentences, fmt.Sprintf("The network reaches only hosts that match %q.", p.allowedHosts))
	}
	if p.localDir != "" {
		sentences = append(sentences, "The workspace is a copy of the user's project, without the files that git ignores; get_diff shows your changes to it.")
		if p.app.hasFlag(flagAllowApply) {
			sentences = append(sentences, "They reach the user's files only through apply_changes.")
		} else {
			sentences = append(sentences, "They never reach the user's files, so give the user the diff.")
		}
	}
	if p.app.provider.hasMinimalImages {
		sentences = append(sentences, "If the image has no POSIX utilities, there are no jobs or sessions, and each run_shell is a new shell.")
	}
	return strings.Join(sentences, " ")
}
