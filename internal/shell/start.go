package shell

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rfb/rfb/internal/driver"
)

const (
	// defaultHoldTimeout is how long a start call waits for its command if Config.MaxHeldCalls is zero.
	defaultHoldTimeout = 20 * time.Second
	// maxCallTimeout is about the longest timeout that every Runner accepts.
	maxCallTimeout = 24 * 24 * time.Hour
)

// NewProcessTag returns a random TAG for kill.sh, within the range of a 32-bit resource limit.
func NewProcessTag() string { return formatInt(1<<30 + rand.IntN(1<<30-1)) }

// addDefaultEnv returns cmd with Config.Env under its own Env.
func (s *Shell) addDefaultEnv(cmd driver.Command) driver.Command {
	if len(s.config.Env) > 0 {
		env := maps.Clone(s.config.Env)
		maps.Copy(env, cmd.Env)
		cmd.Env = env
	}
	return cmd
}

// buildStartRequest returns the call of start.sh, having staged what does not fit in it.
func (c *command) buildStartRequest(ctx context.Context, cmd driver.Command) (request, error) {
	s := c.shell
	settings, timeout := c.formatSettings(cmd)
	req := request{script: startScript, timeout: timeout, args: []string{c.id, formatInt(c.capacity), settings, "0"}}
	variables := map[string]string{}
	if search, isSet := cmd.Env["PATH"]; isSet {
		variables["_rfb_path"] = QuoteBytes(search)
	}
	var envSize int
	if len(cmd.Env) > 0 {
		variables["_rfb_env"] = FormatEnv(cmd.Env)
		encoded, _ := json.Marshal(variables)
		if s.config.RunWithEnv != nil && len(encoded) < s.getInputCapacity(startScript, req.args...)/2 {
			req.env, envSize, variables = splitLongCode(variables), len(encoded), map[string]string{}
		}
	}
	variables["_rfb_command"] = QuoteBytes(append([]string{formatOperand(cmd.Dir)}, cmd.Argv...)...)
	var assignments string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		assignments += " " + name + "=" + Quote(variables[name])
	}

	// As part of the script, the command leaves the argument list with it; see hide.sh.
	text := "export" + assignments + "\n" + startScript()
	inlined := func() string { return text }
	if len(text) < maxArgumentBytes-len("_rfb=") && s.getInputCapacity(inlined, req.args...) > envSize {
		req.script = inlined
	} else {
		req.args[3] = formatInt(len(assignments))
		if _, err := c.scope.stage(ctx, "", c.id+"-command", strings.NewReader(assignments), 0); err != nil {
			return req, err
		}
	}
	if hasLiveStdin(cmd) {
		req.args = append(req.args, "live")
		return req, nil
	}
	var stdin input
	var err error
	if cmd.Stdin != nil {
		stdin, err = c.scope.stage(ctx, "", c.id, cmd.Stdin, s.getInputCapacity(req.script, req.args...)-envSize)
	}
	req.args = stdin.appendTo(req.args...)
	return req, err
}

func hasLiveStdin(cmd driver.Command) bool { return cmd.OpenStdin || cmd.Interactive }

// splitLongCode spreads _rfb_env over several variables if it exceeds Linux's limit for one.
func splitLongCode(variables map[string]string) map[string]string {
	const maxRuneCount = maxArgumentBytes/utf8.UTFMax - 16
	code := []rune(variables["_rfb_env"])
	if len(code) <= maxRuneCount {
		return variables
	}
	var names []string
	for chunk := range slices.Chunk(code, maxRuneCount) {
		name := "_rfb_env" + formatInt(len(names))
		names, variables[name] = append(names, name), string(chunk)
	}
	variables["_rfb_env"] = "_env=$" + strings.Join(names, "$") + "; unset " + strings.Join(names, " ") + `; eval "$_env"`
	return variables
}

// formatSettings returns the SETTINGS of start.sh, and the timeout of its call.
func (c *command) formatSettings(cmd driver.Command) (settings string, timeout time.Duration) {
	config := c.shell.config
	lease, hold := c.shell.leaseTimeout, config.MaxCallDuration/2
	timeout = cmp.Or(config.MaxCallDuration, maxCallTimeout)
	if config.MaxHeldCalls == 0 {
		hold, timeout = c.shell.limitWait(defaultHoldTimeout), min(timeout, callTimeout)
	}
	if c.isBackground {
		lease = 0
		if config.MaxHeldCalls == 0 {
			hold = 1
		}
	}
	return strings.Join([]string{
		NewProcessTag(), strconv.FormatBool(cmd.MergeOutput), formatCentiseconds(cmd.Timeout),
		formatCentiseconds(lease), formatCentiseconds(hold), formatInt(max(-1, config.MaxHeldCalls)),
	}, " "), timeout
}
