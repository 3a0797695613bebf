package sbx

import (
	"context"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rfb/rfb"
	"github.com/rfb/rfb/agenttools"
	"github.com/rfb/rfb/internal/mcp"
)

var readOnlyToolNames = []string{"read_file", "list_files", "search_files", "read_job", "list_sandboxes", "get_diff"}

// listTools needs no sandbox.
func (p *sandboxPool) listTools() (converted []mcp.Tool) {
	var tools []agenttools.Tool
	for _, definition := range agenttools.NewTools(nil, p.getToolOptions(fullCapabilities)) {
		tools = append(tools, p.routeToSandbox(definition))
	}
	tools = append(tools, p.newCreateTool())
	if p.app.provider != daytonaProvider && p.app.provider != codesandboxProvider {
		tools = append(tools, p.newForkTool())
	}
	tools = append(tools, p.newListTool(), p.newDeleteTool())
	if p.localDir != "" {
		tools = append(tools, p.newDiffTool())
	}
	if p.app.hasFlag(flagAllowApply) {
		tools = append(tools, p.newApplyTool())
	}
	for _, tool := range tools {
		converted = append(converted, convertTool(tool))
	}
	return converted
}

// convertTool gives every failure to the model, which can at least create another sandbox.
func convertTool(tool agenttools.Tool) mcp.Tool {
	return mcp.Tool{
		Name: tool.Name, Description: tool.Description, InputSchema: tool.InputSchema, IsReadOnly: slices.Contains(readOnlyToolNames, tool.Name),
		Call: func(ctx context.Context, arguments json.RawMessage) (string, bool) {
			result, err := tool.Call(ctx, arguments)
			switch {
			case errors.Is(err, rfb.ErrStateLost):
				result.Text = "The sandbox has lost its state. Call delete_sandbox, then use a new one."
			case errors.Is(err, rfb.ErrNotFound):
				result.Text = formatError(err) + ". If the sandbox has ended, call delete_sandbox, then use a new one."
			case err != nil:
				result.Text = formatError(err)
			case !result.IsError:
				return result.Text, false
			default:
				return redactKeys(result.Text), true
			}
			return truncateMessage(redactKeys(result.Text)), true
		},
	}
}

// routeToSandbox adds the parameter sandbox to a tool, and calls that sandbox's tool of the same name.
func (p *sandboxPool) routeToSandbox(tool agenttools.Tool) agenttools.Tool {
	var schema map[string]any
	json.Unmarshal(tool.InputSchema, &schema) // agenttools has encoded it
	schema["properties"].(map[string]any)["sandbox"] = map[string]string{"type": "string", "description": "The sandbox's name. Default: main."}
	tool.InputSchema, _ = json.Marshal(schema)
	tool.Call = func(ctx context.Context, input json.RawMessage) (none agenttools.Result, err error) {
		name, input, err := extractSandboxName(input)
		if err != nil {
			return none, err
		}
		entry, err := p.getEntry(ctx, name)
		if err != nil {
			return none, err
		}
		index := slices.IndexFunc(entry.tools, func(t agenttools.Tool) bool { return t.Name == tool.Name })
		if index < 0 {
			return none, fmt.Errorf("this sandbox's image does not support %s; use run_shell", tool.Name)
		}
		return entry.tools[index].Call(ctx, input)
	}
	return tool
}

func extractSandboxName(input []byte) (name string, rest []byte, err error) {
	var members map[string]jsontext.Value
	if err := jsonv2.Unmarshal(input, &members); err != nil {
		return "", nil, fmt.Errorf("the arguments are invalid: %w", err)
	}
	value, found := members["sandbox"]
	if !found {
		return "", input, nil
	}
	if jsonv2.Unmarshal(value, &name) != nil {
		return "", nil, fmt.Errorf("sandbox is %.80s, expected a string", value)
	}
	delete(members, "sandbox")
	rest, err = jsonv2.Marshal(members)
	return name, rest, err
}

func (p *sandboxPool) newCreateTool() agenttools.Tool {
	type input struct {
		Name string `json:"name" help:"A name for the new sandbox, which other tools take as sandbox."`
	}
	description := "Create another sandbox, in its initial state. The sandbox main needs no call: it is created on first use."
	if p.localDir != "" {
		description += " It gets a copy of the user's project as that is now."
	}
	return agenttools.NewTool("create_sandbox", description, func(ctx context.Context, in input) (agenttools.Result, error) {
		return agenttools.Result{Text: "Created the sandbox " + in.Name}, p.addEntries(ctx, []string{in.Name}, nil)
	})
}

func (p *sandboxPool) newForkTool() agenttools.Tool {
	type input struct {
		Names   []string `json:"names" help:"A name for each copy, which other tools take as sandbox."`
		Sandbox string   `json:"sandbox,omitzero" help:"The sandbox to copy. Default: main."`
	}
	description := "Copy a sandbox, with its files and shell sessions, to try alternatives or to keep a checkpoint. The copies are independent."
	if p.app.provider == localProvider {
		description += " Jobs and other processes are not copied."
	}
	return agenttools.NewTool("fork_sandbox", description, func(ctx context.Context, in input) (agenttools.Result, error) {
		parent, err := p.getEntry(ctx, in.Sandbox)
		if err == nil {
			err = p.addEntries(ctx, in.Names, parent)
		}
		return agenttools.Result{Text: "Created the sandboxes " + strings.Join(in.Names, ", ")}, err
	})
}

func (p *sandboxPool) newListTool() agenttools.Tool {
	const description = "List this server's sandboxes by name, with the platform's ID of each."
	return agenttools.NewTool("list_sandboxes", description, func(context.Context, struct{}) (agenttools.Result, error) {
		var lines []string
		entries := p.copyEntries()
		for _, name := range slices.Sorted(maps.Keys(entries)) {
			select {
			case <-entries[name].ready:
				if entries[name].err == nil {
					lines = append(lines, name+"\t"+entries[name].sandbox.ID())
				}
			default:
				lines = append(lines, name+"\t(being created)")
			}
		}
		if len(lines) == 0 {
			lines = []string{"[no sandboxes; main is created on first use]"}
		}
		return agenttools.Result{Text: strings.Join(lines, "\n")}, nil
	})
}

func (p *sandboxPool) newDeleteTool() agenttools.Tool {
	type input struct {
		Sandbox string `json:"sandbox" help:"The sandbox's name."`
	}
	const description = "Delete a sandbox with its files and processes; its forks remain. After main is deleted, its next use creates a new one."
	return agenttools.NewTool("delete_sandbox", description, func(ctx context.Context, in input) (agenttools.Result, error) {
		return agenttools.Result{Text: "Deleted the sandbox " + in.Sandbox}, p.deleteEntry(ctx, in.Sandbox)
	})
}
