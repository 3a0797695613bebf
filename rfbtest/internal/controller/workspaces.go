package controller

import (
	"cmp"
	"fmt"
	"net/http"
	"path/filepath"
	"time"
)

type workspace struct {
	ID             string `json:"id"`
	Name           string `json:"name"`
	SourceTag      string `json:"source_snapshot_tag"`
	StateTag       string `json:"current_state_tag,omitempty"`
	Status         string `json:"status"`
	SandboxID      string `json:"live_sandbox_id,omitempty"`
	CreatedAt      int64  `json:"created_at_unix"`
	LastActive     int64  `json:"last_active_unix"`
	LastBranchPath string `json:"last_branch_memory_path,omitempty"`
}

func (c *Controller) listWorkspaces(*call) reply {
	return newJSONReply(http.StatusOK, sortValuesByKey(c.workspaces))
}

func (c *Controller) getWorkspace(call *call) reply {
	if ws := c.workspaces[call.name]; ws != nil {
		return newJSONReply(http.StatusOK, ws)
	}
	return newNotFound("workspace", call.name)
}

func (c *Controller) createWorkspace(call *call) reply {
	ws := &workspace{CreatedAt: time.Now().Unix()}
	var options spawnOptions
	fields := object{
		"name": &ws.Name, "snapshot_tag": &ws.SourceTag,
		"per_child_netns": &options.perChildNetns, "memory_limit_mib": &options.memoryLimitMiB,
	}
	if rejection, ok := call.decodeBody(fields, "name", "snapshot_tag"); !ok {
		return rejection
	}
	switch {
	case !isTag(ws.Name):
		return newBadRequest(describeTagRule("workspace name"))
	case !isTag(ws.SourceTag):
		return newBadRequest(describeTagRule("snapshot_tag"))
	case c.workspaces[ws.Name] != nil:
		return newAlreadyExists(http.StatusConflict, "workspace", ws.Name)
	}
	if err := c.startWorkspace(call, ws, options); err != nil {
		return newServerError("spawn workspace sandbox", err)
	}
	ws.ID = "ws-" + ws.SandboxID
	c.workspaces[ws.Name] = ws
	return call.persist("persist workspace", newJSONReply(http.StatusCreated, ws))
}

// startWorkspace gives ws a new sandbox with its latest state.
func (c *Controller) startWorkspace(call *call, ws *workspace, options spawnOptions) error {
	tag := cmp.Or(ws.StateTag, ws.SourceTag)
	if c.snapshots[tag] == nil {
		return fmt.Errorf("snapshot %s not found", tag)
	}
	created, err := c.spawnSandboxes(call, c.snapshots[tag], 1, options)
	if err != nil {
		return err
	}
	ws.Status, ws.SandboxID, ws.LastActive = "running", created[0].ID, time.Now().Unix()
	return nil
}

func (c *Controller) deleteWorkspace(call *call) reply {
	ws := c.workspaces[call.name]
	if ws == nil {
		return newNotFound("workspace", call.name)
	}
	c.removeSandbox(call, ws.SandboxID)
	c.removeSnapshot(ws.StateTag)
	delete(c.workspaces, ws.Name)
	return reply{status: http.StatusNoContent}
}

func (c *Controller) suspendWorkspace(call *call) reply {
	var diff bool
	if rejection, ok := call.decodeBody(object{"diff": &diff}); !ok {
		return rejection
	}
	ws, tag := c.workspaces[call.name], "ws-"+call.name+"-state"
	switch {
	case ws == nil:
		return newNotFound("workspace", call.name)
	case ws.Status != "running":
		return newBadRequest("workspace " + ws.Name + " is Suspended, not Running — suspend requires a live sandbox")
	case !isTag(tag):
		return newErrorReply(http.StatusInternalServerError, "derived state tag failed validation (workspace name pathological?)")
	}
	if rejection, ok := c.acquireSaveSlot(tag); !ok {
		return rejection
	}
	defer delete(c.saving, tag)
	c.removeSnapshot(tag) // the real controller does this first, and so loses the state if the rest fails
	sb := c.sandboxes[ws.SandboxID]
	if !sb.isHeld() {
		return newNotFound("workspace's live sandbox", ws.SandboxID+" is gone")
	}
	sb.saving = true
	if c.waitForWork(call); call.isCancelled() {
		sb.kill(call)
		return newServerError("suspend", call.Context().Err())
	}
	c.removeSandbox(call, sb.ID)
	source, err := c.getStateDir(sb, diff)
	if call.fault.FailSave {
		err = errDiskFull
	}
	if err == nil {
		_, err = c.saveSnapshot(tag, source, sb.ID)
	}
	if err != nil {
		return newServerError("suspend", err)
	}
	if call.fault.FailPersist { // the workspace stays "running" without a VM
		return newServerError("persist suspend snapshot", errPersist)
	}
	ws.Status, ws.SandboxID, ws.StateTag, ws.LastActive = "suspended", "", tag, time.Now().Unix()
	ws.LastBranchPath = filepath.Join(c.config.Dir, tag, "memory.bin")
	return newJSONReply(http.StatusOK, ws)
}

func (c *Controller) resumeWorkspace(call *call) reply {
	ws := c.workspaces[call.name]
	if ws == nil {
		return newNotFound("workspace", call.name)
	}
	if ws.Status == "running" {
		return newErrorReply(http.StatusBadRequest, "workspace %s is already Running (sandbox %s)", ws.Name, ws.SandboxID)
	}
	// The real controller drops the options that the workspace was created with.
	if err := c.startWorkspace(call, ws, spawnOptions{}); err != nil {
		return newServerError("spawn workspace sandbox", err)
	}
	return call.persist("update workspace", newJSONReply(http.StatusOK, ws))
}
