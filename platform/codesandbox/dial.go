package codesandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/websocket"
)

const (
	maxDialAttempts = 3
	dialBackoff     = 100 * time.Millisecond
)

type startOptions struct {
	IdleSeconds int    `json:"hibernation_timeout_seconds,omitempty"`
	Tier        string `json:"tier,omitempty"`
}

type startResponse struct {
	BootType  string `json:"bootup_type"` // RUNNING, FORK, RESUME or CLEAN
	AgentURL  string `json:"pitcher_url"`
	Token     string `json:"pitcher_token"`
	AgentType string `json:"vm_agent_type"`
	Workspace string `json:"user_workspace_path"`
}

// startVM starts or resumes a VM, unless it is running, and joins its agent.
func (p *platform) startVM(ctx context.Context, id string, opts startOptions) (*agent, error) {
	var bootType string
	for attempt := 1; ; attempt++ {
		// A token may be valid for only one connection, so each attempt requests its own.
		var vm startResponse
		if err := p.callAPI(ctx, newIdempotentRequest(http.MethodPost, "/vm/"+id+"/start", opts), &vm); err != nil {
			return nil, err
		}
		bootType = cmp.Or(bootType, vm.BootType) // a later attempt finds the VM running
		vm.BootType = bootType
		a, err := p.dialAgent(ctx, vm)
		switch {
		case err == nil:
			return a, nil
		case vm.AgentType == "pint":
			return nil, fmt.Errorf("the VM has the Pint agent, and only Pitcher is supported: %w", err)
		case attempt == maxDialAttempts || errors.Is(err, errUnresponsive) || p.lifetime.Err() != nil:
			return nil, err
		}
		if err := driver.Sleep(ctx, time.Duration(attempt)*dialBackoff); err != nil {
			return nil, err
		}
	}
}

func (p *platform) dialAgent(ctx context.Context, vm startResponse) (*agent, error) {
	address, err := url.Parse(strings.TrimSuffix(vm.AgentURL, "/") + "/")
	if err != nil || address.Host == "" || !path.IsAbs(vm.Workspace) {
		return nil, driver.NewDecodeError("the start response lacks a valid pitcher_url or user_workspace_path")
	}
	address.RawQuery = url.Values{"token": {vm.Token}}.Encode()
	handshake, cancel := context.WithTimeoutCause(ctx, callTimeout, errUnresponsive)
	defer cancel()
	conn, err := websocket.Dial(handshake, p.api.Transport, address, nil)
	if err != nil {
		text := driver.RedactSecrets(err.Error(), vm.Token, url.QueryEscape(vm.Token))
		return nil, cmp.Or(getContextError(handshake), errors.New("connecting to the sandbox's agent: "+text))
	}
	a := newAgent(p.lifetime, conn, vm)
	if !p.agents.Go(a.serve) {
		conn.Close()
		return nil, driver.ErrClosed
	}
	if err := a.join(ctx); err != nil {
		a.close(err)
		return nil, err
	}
	return a, nil
}
