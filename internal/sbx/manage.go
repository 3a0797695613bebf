package sbx

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/internal/sbx/terminal"
)

func (a *app) listSandboxes(ctx context.Context) error {
	type entry struct {
		ID        string `json:"sandboxId"`
		Platform  string `json:"platform"`
		State     string `json:"state"`
		CreatedAt string `json:"createdAt,omitempty"`
	}
	if err := a.openClient(nil); err != nil {
		return err
	}
	sandboxes, err := a.client.FindSandboxes(ctx, nil)
	if err != nil {
		return fmt.Errorf("cannot list sandboxes: %w", err)
	}
	infos, entries := make([]rfb.SandboxInfo, len(sandboxes)), make([]entry, len(sandboxes))
	for i, sb := range sandboxes {
		info := sb.Info()
		infos[i], entries[i] = info, entry{ID: info.ID, Platform: a.provider.name, State: info.State}
		if !info.CreatedAt.IsZero() {
			entries[i].CreatedAt = info.CreatedAt.UTC().Format("2006-01-02T15:04:05.000Z")
		}
	}
	return a.printResult(entries, formatSandboxTable(infos, a.provider.showsAge))
}

func formatSandboxTable(sandboxes []rfb.SandboxInfo, showAge bool) string {
	var table strings.Builder
	row := func(id, state, age string) {
		if showAge {
			state = fmt.Sprintf("%-10s %s", state, age)
		}
		fmt.Fprintf(&table, "%-35s %s\n", id, state)
	}
	row("SANDBOX ID", "STATE", "AGE")
	for _, s := range sandboxes {
		row(escapeControls(s.ID), escapeControls(s.State), formatAge(s.CreatedAt))
	}
	return table.String()
}

func formatAge(created time.Time) string {
	seconds := max(0, int64(time.Since(created).Seconds()))
	minutes, hours := seconds/60, seconds/3600
	switch {
	case created.IsZero():
		return "-"
	case hours >= 24:
		return fmt.Sprintf("%dd%dh", hours/24, hours%24)
	case hours > 0:
		return fmt.Sprintf("%dh%dm", hours, minutes%60)
	case minutes > 0:
		return fmt.Sprintf("%dm", minutes)
	}
	return fmt.Sprintf("%ds", seconds)
}

func (a *app) printPreview(ctx context.Context) error {
	port, err := strconv.Atoi(a.getValue(flagPort))
	if err != nil || port < 1 || port > 65535 {
		return newUsageError("Invalid --port value: %s (must be an integer from 1 to 65535)", a.getValue(flagPort))
	}
	sb, _, err := a.openSandbox(ctx, "")
	if err != nil {
		return err
	}
	preview, err := sb.GetPreview(ctx, port)
	if err != nil {
		return err
	}
	if len(preview.Header) > 0 {
		a.printWarning("the sandbox was created with private ports, so requests need the header %s, which the SDK's GetPreview returns",
			strings.Join(slices.Sorted(maps.Keys(preview.Header)), ", "))
	}
	return a.printResult(struct {
		URL  string `json:"url"`
		Port int    `json:"port"`
	}{preview.URL, port}, escapeControls(preview.URL)+"\n")
}

func (a *app) stopSandboxes(ctx context.Context) error {
	type document struct {
		Stopped bool   `json:"stopped"`
		ID      string `json:"sandboxId"`
	}
	return a.applyToSandboxes(func(id string) (any, string, error) {
		sb, err := a.client.Connect(ctx, id, rfb.TransportAuto)
		if err == nil {
			err = sb.Suspend(ctx)
		}
		if errors.Is(err, errors.ErrUnsupported) {
			err = userError{err, codeUsage}
		}
		return document{true, id}, "stopped: " + escapeControls(id) + "\n", err
	})
}

func (a *app) destroySandboxes(ctx context.Context) error {
	type document struct {
		Destroyed bool   `json:"destroyed"`
		ID        string `json:"sandboxId"`
		NotFound  bool   `json:"notFound,omitzero"`
	}
	question := fmt.Sprintf("Destroy sandbox %s on %s?", escapeControls(strings.Join(a.getSandboxIDs(), ", ")), a.provider.name)
	if !a.hasFlag(flagYes) && !a.json && !a.promptYesNo(ctx, question) {
		a.printNote("aborted")
		a.exitCode = exitUsage
		return nil
	}
	return a.applyToSandboxes(func(id string) (any, string, error) {
		// The lookup only detects a mistyped ID, so its failure does not prevent the deletion.
		_, lookupErr := a.client.Connect(ctx, id, rfb.TransportAuto)
		if err := ctx.Err(); err != nil {
			return nil, "", err
		}
		err := a.client.DeleteSandbox(ctx, id)
		if err == nil && errors.Is(lookupErr, rfb.ErrNotFound) {
			a.printWarning("no such sandbox existed: %s", id)
			return document{true, id, true}, "", nil
		}
		return document{true, id, false}, "destroyed: " + escapeControls(id) + "\n", err
	})
}

// applyToSandboxes calls apply for each --sandbox, even after a failure. Under
// --json, the documents of several sandboxes form an array.
func (a *app) applyToSandboxes(apply func(id string) (document any, text string, err error)) error {
	if err := a.openClient(nil); err != nil {
		return err
	}
	var documents []any
	var lines string
	var failure error
	for _, id := range a.getSandboxIDs() {
		switch document, text, err := apply(id); {
		case err == nil:
			documents, lines = append(documents, document), lines+text
		case failure == nil:
			failure = err
		default:
			failure = fmt.Errorf("%w; %s", failure, formatError(err))
		}
	}
	switch {
	case failure != nil && a.json:
		return failure
	case len(documents) == 1:
		return cmp.Or(failure, a.printResult(documents[0], lines))
	}
	return cmp.Or(failure, a.printResult(documents, lines))
}

// promptYesNo treats any answer except yes as no, including EOF and Ctrl-C.
func (a *app) promptYesNo(ctx context.Context, question string) bool {
	if a.printText(question+" [y/N] ") != nil {
		return false
	}
	answer, err := runCancelable(ctx, func() (string, error) {
		return bufio.NewReader(io.LimitReader(os.Stdin, 1024)).ReadString('\n')
	})
	if err != nil && terminal.IsTerminal(os.Stdout) {
		a.printText("\n") // the terminal echoed no newline
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
