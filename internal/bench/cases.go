package main

import (
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/wire"
)

// A job is one operation, as each client implements it.
type job struct {
	goCall   call
	python   string // a function of driver.py
	baseline func(*protocol) exchange
}

var (
	pingJob   = job{pingGuest, "ping", func(p *protocol) exchange { return newSingleExchange(p.ping) }}
	helloJob  = job{newExecCall(greeting, nil, "hello"), "exec_hello", func(p *protocol) exchange { return p.command("exec", "hello") }}
	textJob   = job{newExecCall(text, nil, "text"), "exec_text", func(p *protocol) exchange { return p.command("exec", "text") }}
	eventsJob = job{newStreamCall(logLine, eventCount*len(logLine), "events"), "stream", func(p *protocol) exchange { return p.command("stream", "events") }}

	writeJob    = job{newWriteCall(driver.MaxChunk), "write", func(p *protocol) exchange { return p.newWriteExchange(driver.MaxChunk) }}
	uploadJob   = job{newUploadCall(transferSize), "upload", func(p *protocol) exchange { return p.newWriteExchange(transferSize) }}
	readJob     = job{newReadCall(driver.MaxChunk), "read", func(p *protocol) exchange { return p.newReadExchange(driver.MaxChunk) }}
	downloadJob = job{newDownloadCall(transferSize), "download", func(p *protocol) exchange { return p.newReadExchange(transferSize) }}
	lsJob       = job{listDir(".", entryCount), "ls", func(p *protocol) exchange {
		return newSingleExchange(p.encodeFileRequest(wire.FileRequest{Op: wire.OpLs, Path: ".", MaxResults: entryCount}))
	}}
)

// A comparison is one case of the side-by-side table.
type comparison struct {
	name string
	job
	target     float64 // Python's time over ours
	zbrtTarget float64 // if it differs
	callers    int     // if more than one
	delayed    bool    // through the delaying proxy
	slow       bool    // one call takes Python much longer than a sample
}

var comparisons = []comparison{
	{name: "ping", job: pingJob, target: 1.3},
	{name: "exec, small output", job: helloJob, target: 1.7},
	{name: "exec, 512 KiB of text", job: textJob, target: 3, zbrtTarget: 2},
	{name: "write 50 KiB", job: writeJob, target: 30},
	{name: "upload 16 MiB", job: uploadJob, target: 30, slow: true},
	{name: "read 50 KiB", job: readJob, target: 6},
	{name: "download 16 MiB", job: downloadJob, target: 7, slow: true},
	{name: "upload 16 MiB, 5 ms away", job: uploadJob, target: 12, slow: true, delayed: true},
	{name: "download 16 MiB, 5 ms away", job: downloadJob, target: 12, slow: true, delayed: true},
	{name: "ls, 1,000 entries", job: lsJob, target: 5},
	{name: "stream of 100,000 events", job: eventsJob, target: 25, slow: true},
	{name: "8 callers, small exec", job: helloJob, target: 8, callers: 8},
}
