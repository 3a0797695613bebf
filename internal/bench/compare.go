package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/rfb/rfb"
)

// A trial is one case on one protocol.
type trial struct {
	comparison
	protocol *protocol
	addr     string
	sample   time.Duration
}

// A sampler takes one sample of one client, as the time for a call.
type sampler func() (time.Duration, error)

func (c *config) runComparisons(ctx context.Context, servers map[rfb.Transport]endpoints) error {
	var python *child
	if c.python != "" && c.profile == "" {
		var err error
		if python, err = startPython(c.python); err != nil {
			return err
		}
		defer python.stop()
	}
	results := c.newTable("Median time for a call. A ratio is Python's time over that client's.",
		"Case", "Protocol", "Python", "Ours", "Baseline", "Our ratio", "Target", "Baseline's ratio")
	for _, item := range comparisons {
		for _, p := range protocols {
			if !c.matchesFilter("compare", item.name, string(p.transport)) {
				continue
			}
			t := c.newTrial(item, p, servers[p.transport])
			medians, err := c.measureMedians(ctx, t, python)
			if err != nil {
				return fmt.Errorf("%s on %s: %w", t.name, p.transport, err)
			}
			results.writeRow(t.formatCells(medians["Python"], medians["ours"], medians["baseline"])...)
		}
	}
	return nil
}

func (c *config) newTrial(item comparison, p *protocol, server endpoints) trial {
	t := trial{comparison: item, protocol: p, addr: server.Direct, sample: c.sample}
	t.callers = max(t.callers, 1)
	if t.delayed {
		t.addr = server.Delayed
	}
	if p.transport == rfb.TransportZBRT && t.zbrtTarget != 0 {
		t.target = t.zbrtTarget
	}
	return t
}

func (t trial) formatCells(python, goCall, baseline time.Duration) []string {
	target := fmt.Sprint(t.target)
	if python > 0 && float64(python) < t.target*float64(goCall) {
		target += " (missed)"
	}
	return []string{
		t.name, string(t.protocol.transport), formatTime(python), formatTime(goCall), formatTime(baseline),
		formatRatio(python, goCall), target, formatRatio(python, baseline),
	}
}

func (c *config) measureMedians(ctx context.Context, t trial, python *child) (map[string]time.Duration, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, sb, err := attach(t.addr, t.protocol.transport, nil)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	samplers := map[string]sampler{"ours": t.newGoSampler(ctx, sb)}
	if c.profile == "" {
		if samplers["baseline"], err = t.newBaselineSampler(ctx); err != nil {
			return nil, err
		}
	}
	if python != nil {
		samplers["Python"] = t.newPythonSampler(python)
	}
	if t.slow {
		return sampleInterleaved(samplers, (c.rounds+2)/3)
	}
	return sampleInterleaved(samplers, c.rounds)
}

// sampleInterleaved samples each client once a round, in the map's changing order, and returns their medians.
func sampleInterleaved(samplers map[string]sampler, rounds int) (map[string]time.Duration, error) {
	samples := map[string][]time.Duration{}
	for range rounds {
		for name, sample := range samplers {
			runtime.GC() // so that no client collects another's garbage
			perCall, err := sample()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			samples[name] = append(samples[name], perCall)
		}
	}
	medians := map[string]time.Duration{}
	for name, times := range samples {
		slices.Sort(times)
		medians[name] = (times[(rounds-1)/2] + times[rounds/2]) / 2
	}
	return medians, nil
}

func attach(addr string, transport rfb.Transport, opts *rfb.Options) (*rfb.RfbClient, *rfb.Sandbox, error) {
	client, err := rfb.NewClient(opts)
	if err != nil {
		return nil, nil, err
	}
	sb, err := client.Attach(addr, transport)
	return client, sb, err
}

// newGoSampler pings first, as driver.py does, so that neither measures a reconnection.
func (t trial) newGoSampler(ctx context.Context, sb *rfb.Sandbox) sampler {
	return func() (time.Duration, error) {
		if err := sb.Ping(ctx); err != nil {
			return 0, err
		}
		s, err := repeatCall(t.sample, t.callers, func(int) error { return t.goCall(ctx, sb) })
		return s.getTimePerCall(), err
	}
}

func (t trial) newBaselineSampler(ctx context.Context) (_ sampler, err error) {
	conns := make([]*baselineConn, t.callers)
	for i := range conns {
		if conns[i], err = dialBaseline(ctx, t.protocol, t.addr); err != nil {
			return nil, err
		}
	}
	e := t.baseline(t.protocol)
	return func() (time.Duration, error) {
		s, err := repeatCall(t.sample, t.callers, func(caller int) error { return conns[caller].do(e) })
		return s.getTimePerCall(), err
	}, nil
}
