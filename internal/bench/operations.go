package main

import (
	"context"
	"slices"
	"strconv"

	"github.com/rfb/rfb"
)

// An operation is one row of the matrix.
type operation struct {
	name         string
	do           func(context.Context, *testbed) error
	prerequisite *operation // it creates the files that this one reads
}

func onSandbox(do call) func(context.Context, *testbed) error {
	return func(ctx context.Context, s *testbed) error { return do(ctx, s.sandbox) }
}

var (
	localTree   = &operation{do: saveTree}
	writeSmall  = &operation{name: "Write, 100 B", do: onSandbox(newWriteCall(100))}
	writeMedium = &operation{name: "WriteFile, 300 KiB", do: onSandbox(newWriteFileCall(300 * kib))}
	uploadLarge = &operation{name: "Upload, 16 MiB", do: onSandbox(newUploadCall(transferSize))}
	copyTreeIn  = &operation{name: "CopyFS, 5,000 files", do: copyIn, prerequisite: localTree}
)

// The controller's calls come first, while the sandbox has few files for a branch to copy.
var operations = slices.Concat(controllerOperations, guestOperations)

var controllerOperations = []*operation{
	{name: "Create, first Exec, Delete", do: createAndUse(1)},
	{name: "ListSandboxes", do: listSandboxes},
	{name: "Connect", do: connectSandbox},
	{name: "PingSandbox", do: pingSandbox},
	{name: "ListSnapshots", do: listSnapshots},
	{name: "Snapshot", do: lookUpSnapshot((*rfb.RfbClient).Snapshot)},
	{name: "WaitSnapshot", do: lookUpSnapshot((*rfb.RfbClient).WaitSnapshot)},
	{name: "CreateSnapshot, DeleteSnapshot", do: createSnapshot},
	{name: "Branch, DeleteSnapshot", do: branchSandbox},
	{name: "Fork 4, Delete", do: forkSandbox},
	{name: "Fan-out over 100: create, Exec, delete", do: createAndUse(100)},
}

var guestOperations = []*operation{
	{name: "Ping", do: onSandbox(pingGuest)},
	{name: "Exec, small", do: onSandbox(echo)},
	{name: "Exec, 100 KiB out", do: onSandbox(newExecCall(repeatToSize(greeting, 100*kib), nil, "sh", "-c", newGreetingScript(100*kib)))},
	{name: "Exec, 512 KiB in", do: onSandbox(newExecCall([]byte(strconv.Itoa(len(text))+"\n"), &rfb.ExecOptions{Stdin: text}, "sh", "-c", "echo $(wc -c)"))},
	{name: "Eval", do: onSandbox(evalExpression)},
	{name: "Stream, small", do: onSandbox(newStreamCall(greeting, len(greeting), "echo", "hello"))},
	{name: "Stream, SendInput", do: onSandbox(sendInput)},
	{name: "Stream, Stop", do: onSandbox(stopStream)},
	{name: "Command, start to exit", do: onSandbox(newCommandCall(greeting, len(greeting), "echo", "hello"))},
	{name: "Exec, printf", do: onSandbox(newExecCall(greeting, nil, "printf", `hello\n`))},
	{name: "Command, printf", do: onSandbox(printfCommand)},
	{name: "Command, 16 MiB out", do: onSandbox(newCommandCall(greeting, transferSize, "sh", "-c", newGreetingScript(transferSize)))},

	writeSmall,
	{name: "Read, 100 B", do: onSandbox(newReadCall(100)), prerequisite: writeSmall},
	{name: "fs.Stat", do: onSandbox(statFile(100)), prerequisite: writeSmall},
	{name: "WriteFile, 200 B", do: onSandbox(newWriteFileCall(200))},
	writeMedium,
	{name: "ReadFile, 300 KiB", do: onSandbox(newReadFileCall(300 * kib)), prerequisite: writeMedium},
	uploadLarge,
	{name: "Download, 16 MiB", do: onSandbox(newDownloadCall(transferSize)), prerequisite: uploadLarge},
	copyTreeIn,
	{name: "UploadDir, 5,000 files", do: uploadTree, prerequisite: localTree},
	{name: "DownloadDir, 5,000 files", do: downloadTree, prerequisite: copyTreeIn},
	{name: "fs.WalkDir, 5,000 files", do: onSandbox(walkTree), prerequisite: copyTreeIn},
	{name: "os.CopyFS, 5,000 files", do: copyOut, prerequisite: copyTreeIn},
	{name: "Ls, 50 entries", do: onSandbox(listDir(treeRoot+"/"+formatTreeDir(0), filesPerDir)), prerequisite: copyTreeIn},
	{name: "Find, 100 of 5,000", do: onSandbox(findFiles), prerequisite: copyTreeIn},
	{name: "Grep, 100 of 5,000", do: onSandbox(grepFiles), prerequisite: copyTreeIn},
	{name: "SearchFiles, 100 of 5,000", do: onSandbox(searchFiles), prerequisite: copyTreeIn},
}

// The RFB guests emulate echo without starting a process, so the printf rows compare Exec with Command.
var (
	echo          = newExecCall(greeting, nil, "echo", "hello")
	printfCommand = newCommandCall(greeting, len(greeting), "printf", `hello\n`)
)

// newGreetingScript returns a script that prints size bytes of repeated greeting.
func newGreetingScript(size int) string {
	return "yes hello 2>/dev/null | head -c " + strconv.Itoa(size)
}
