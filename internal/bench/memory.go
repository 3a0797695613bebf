package main

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"runtime/metrics"
	"strconv"
	"time"

	"github.com/rfb/rfb"
)

const (
	smallBulk   = 100 * mib
	largeBulk   = 1024 * mib
	idleHandles = 1000
)

type bulkCall struct {
	name       string
	newCall    func(size int) call
	needsShell bool // so it runs on rfbtest, and its time includes the guest's
}

var bulkCalls = []bulkCall{
	{name: "Upload", newCall: newUploadCall},
	{name: "Download", newCall: newDownloadCall},
	{name: "Command output", needsShell: true, newCall: func(size int) call {
		return newCommandCall(bytes.Repeat(greeting, 8*kib), size, "sh", "-c", newGreetingScript(size))
	}},
}

func (b bulkCall) openSandbox(ctx context.Context, server endpoints, transport rfb.Transport) (*rfb.RfbClient, *rfb.Sandbox, error) {
	if !b.needsShell {
		return attach(server.Direct, transport, nil)
	}
	client, err := rfb.NewClient(&rfb.Options{BaseURL: server.URL, Token: server.Token, AgentToken: server.AgentToken})
	if err != nil {
		return nil, nil, err
	}
	sb, err := client.CreateSandbox(ctx, baseSnapshot, &rfb.CreateOptions{Transport: transport})
	return client, sb, err
}

func (c *config) measureMemory(ctx context.Context, servers map[rfb.Transport]endpoints) error {
	bulk := c.newTable("Large inputs. The extra heap, garbage included, should stay under 32 MiB, and the ratio near 10.",
		"Call", "Protocol", "100 MiB", "1 GiB", "Ratio", "Peak extra heap")
	for _, item := range bulkCalls {
		for _, p := range protocols {
			if transport := string(p.transport); c.matchesFilter("memory", item.name, transport) {
				cells, err := item.measure(ctx, servers[p.transport], p.transport, smallBulk, largeBulk)
				if err != nil {
					return fmt.Errorf("%s on %s: %w", item.name, transport, err)
				}
				bulk.writeRow(append([]string{item.name, transport}, cells...)...)
			}
		}
	}
	idle := c.newTable("1,000 idle handles that have each run a command. They should take under 10 MiB and no goroutine.",
		"Protocol", "Heap", "Goroutines")
	for _, p := range protocols {
		if transport := string(p.transport); c.matchesFilter("memory", "idle handles", transport) {
			heap, goroutines, err := measureIdle(ctx, servers[p.transport].Direct, p.transport)
			if err != nil {
				return fmt.Errorf("idle handles on %s: %w", transport, err)
			}
			idle.writeRow(transport, formatMiB(heap), strconv.Itoa(goroutines))
		}
	}
	return nil
}

func (b bulkCall) measure(ctx context.Context, server endpoints, transport rfb.Transport, smallSize, largeSize int) (cells []string, err error) {
	client, sb, err := b.openSandbox(ctx, server, transport)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	before := measureLiveHeap()
	peak := watchHeap()
	var times [2]time.Duration
	for i, size := range []int{smallSize, largeSize} {
		start := time.Now()
		if err = b.newCall(size)(ctx, sb); err != nil {
			break
		}
		times[i] = time.Since(start)
	}
	return []string{formatTime(times[0]), formatTime(times[1]), formatRatio(times[1], times[0]), formatMiB(peak() - before)}, err
}

func measureIdle(ctx context.Context, addr string, transport rfb.Transport) (heap int64, goroutines int, err error) {
	client, err := rfb.NewClient(nil)
	if err != nil {
		return 0, 0, err
	}
	defer client.Close()
	heap, goroutines = measureLiveHeap(), runtime.NumGoroutine()
	handles := make([]*rfb.Sandbox, idleHandles)
	for i := range handles {
		if handles[i], err = client.Attach(addr, transport); err == nil {
			err = helloJob.goCall(ctx, handles[i])
		}
		if err != nil {
			return 0, 0, err
		}
	}
	defer runtime.KeepAlive(handles)
	return measureLiveHeap() - heap, runtime.NumGoroutine() - goroutines, nil
}

func readHeapInUse() int64 {
	objects := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(objects)
	return int64(objects[0].Value.Uint64())
}

// measureLiveHeap collects twice, because a sync.Pool keeps its items for one more cycle.
func measureLiveHeap() int64 {
	runtime.GC()
	runtime.GC()
	return readHeapInUse()
}

// watchHeap samples the heap every millisecond until peak is called.
func watchHeap() (peak func() int64) {
	result := make(chan int64)
	go func() {
		ticks := time.Tick(time.Millisecond)
		for highest := readHeapInUse(); ; highest = max(highest, readHeapInUse()) {
			select {
			case <-ticks:
			case result <- highest:
				return
			}
		}
	}()
	return func() int64 { return <-result }
}
