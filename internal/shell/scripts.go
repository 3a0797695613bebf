package shell

import (
	"embed"
	"strings"
	"sync"
)

//go:embed scripts/*.sh
var scriptFiles embed.FS

// A script returns the text of one call's program.
type script func() string

var (
	checkScript   = buildCallScript("process", "sweep", "relays", "check")
	workdirScript = buildCallScript("workdir")
	ownerScript   = buildCallScript("owner")
	readScript    = buildCallScript("read")
	batchScript   = buildCallScript("batch")
	chunkScript   = buildCallScript("chunk")
	renameScript  = buildCallScript("rename")
	removeScript  = buildCallScript("remove")

	mkdirScript   = buildCallScript("input", "mkdir")
	createScript  = buildCallScript("process", "sweep", "input", "create")
	discardScript = buildCallScript("input", "discard")
	uploadScript  = buildCallScript("process", "sweep", "input", "upload")
	extractScript = buildCallScript("process", "sweep", "input", "extract")

	listScript = buildCallScript("list", "produce")
	statScript = buildCallScript("stat")
	findScript = buildCallScript("find", "produce")
	grepScript = buildCallScript("grep", "produce")

	jobsScript    = buildCallScript("jobs", "produce")
	touchScript   = buildCallScript("touch")
	stopScript    = buildCallScript("process", "kill", "markers", "report", "sweep", "stop")
	releaseScript = joinScripts("base", "process", "sweep", "release")
	pollScript    = joinScripts("hide", "base", "process", "markers", "report", "poll", "frame")
	startScript   = script(sync.OnceValue(func() string {
		supervisor := joinScripts("process", "kill", "markers", "child", "feed", "copy", "monitor", "supervise")
		return joinScripts("hide")() + "_supervisor=" + Quote(supervisor()) + "\n" + buildCallScript("process", "markers", "report", "start")()
	}))

	writeScript  = buildCallScript("markers", "write")
	signalScript = buildCallScript("process", "markers", "signal")
	relayScript  = joinScripts("child", "relays", "relay")

	processLibrary = joinScripts("process", "kill")
	childLibrary   = joinScripts("child")
	feederLibrary  = joinScripts("markers", "feed")
)

// GetProcessLibrary returns shell code that defines the functions of process.sh and kill.sh.
func GetProcessLibrary() string { return processLibrary() }

// GetChildLibrary returns shell code that defines the functions of child.sh.
func GetChildLibrary() string { return childLibrary() }

// GetFeederLibrary returns shell code that defines the functions of markers.sh and feed.sh.
func GetFeederLibrary() string { return feederLibrary() }

// buildCallScript returns a script that runs the files' main function and frames its reply.
func buildCallScript(names ...string) script {
	return joinScripts(append(append([]string{"base"}, names...), "frame")...)
}

// joinScripts returns the named files as one script, without comment lines or indentation.
func joinScripts(names ...string) script {
	return sync.OnceValue(func() string {
		var text strings.Builder
		for _, name := range names {
			source, err := scriptFiles.ReadFile("scripts/" + name + ".sh")
			if err != nil {
				panic(err)
			}
			text.WriteString(StripComments(string(source)))
		}
		return text.String()
	})
}

// StripComments returns shell code without comment lines, blank lines or indentation.
func StripComments(source string) string {
	var text strings.Builder
	for line := range strings.Lines(source) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			text.WriteString(line + "\n")
		}
	}
	return text.String()
}
