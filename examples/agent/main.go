// Agent uploads a project with a failing test, forks the sandbox three times, tries a
// different fix in each through a model's tools, and prints the patch that passes.
package main

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/agenttools"
	"github.com/rfb/rfb/changeset"
	"github.com/rfb/rfb/examples/internal/demo"
	"github.com/rfb/rfb/rfbtest"
)

//go:embed all:project
var project embed.FS

// fixes contains the inputs that a model would give the tool edit_file.
var fixes = []string{
	`{"path": "sum.sh", "edits": [{"old_text": "sum=0", "new_text": "sum=1"}]}`,
	`{"path": "sum.sh", "edits": [{"old_text": "-lt", "new_text": "-le"}]}`,
	`{"path": "sum.sh", "edits": [{"old_text": "next=1", "new_text": "next=2"}]}`,
}

func main() { demo.Main(fixProject, rfbtest.RFBAgent) }

func fixProject(ctx context.Context, client *rfb.RfbClient, tag string) error {
	dir, err := os.MkdirTemp("", "agent") // in place of the user's checkout
	defer os.RemoveAll(dir)
	if err != nil {
		return err
	}
	copyErr := os.CopyFS(dir, project)
	opts := &rfb.DirOptions{GitIgnore: true}
	baseline, err := changeset.RecordBaseline(dir+"/project", opts)
	if err := cmp.Or(copyErr, err); err != nil {
		return err
	}
	sb, err := client.CreateSandbox(ctx, tag, nil)
	if err != nil {
		return err
	}
	defer sb.Delete(ctx)
	if _, err := sb.UploadDir(ctx, dir+"/project", ".", opts); err != nil {
		return err
	}
	forks, err := sb.Fork(ctx, len(fixes), nil)
	if err != nil {
		return err
	}
	defer forks.Delete(ctx)

	passed := make([]bool, len(forks))
	err = forks.Each(ctx, func(ctx context.Context, i int, fork *rfb.Sandbox) error {
		tools := agenttools.NewTools(fork, nil)
		result, err := callTool(ctx, tools, "edit_file", fixes[i])
		if err == nil && !result.IsError {
			result, err = callTool(ctx, tools, "run_shell", `{"script": "sh test.sh"}`)
		}
		fmt.Printf("fix %d: %q\n", i, result.Text)
		passed[i] = !result.IsError
		return err
	})
	winner := slices.Index(passed, true)
	if err != nil || winner < 0 {
		return cmp.Or(err, errors.New("no fix passes the test"))
	}
	changes, err := baseline.GetChanges(ctx, forks[winner], ".")
	if err != nil {
		return err
	}
	defer changes.Close()
	fmt.Printf("fix %d passes, with the changes %v:\n", winner, changes.Files)
	return changes.WritePatch(os.Stdout) // changes.ApplyTo would edit the checkout
}

func callTool(ctx context.Context, tools []agenttools.Tool, name, input string) (agenttools.Result, error) {
	for _, tool := range tools {
		if tool.Name == name {
			return tool.Call(ctx, json.RawMessage(input))
		}
	}
	return agenttools.Result{}, fmt.Errorf("the sandbox does not support the tool %s", name)
}
