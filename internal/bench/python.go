package main

import (
	_ "embed"
	"fmt"
	"os/exec"
	"time"
)

//go:embed driver.py
var pythonDriverSource string

// startPython starts the driver, and gives it the data to send and to expect.
func startPython(interpreter string) (*child, error) {
	python, err := startChild(exec.Command(interpreter, "-c", pythonDriverSource))
	if err != nil {
		return nil, err
	}
	fixtures := map[string]any{
		"noise": randomData, "text": text, "greeting": greeting, "log_line": logLine, "transfer_size": transferSize,
		"event_count": eventCount, "entry_count": entryCount, "last_entry": formatEntryName(entryCount - 1),
	}
	if err := python.sendRequest(fixtures, new(struct{})); err != nil {
		python.stop()
		return nil, fmt.Errorf("starting the Python driver: %w", err)
	}
	return python, nil
}

func (t trial) newPythonSampler(python *child) sampler {
	request := map[string]any{
		"job": t.python, "addr": t.addr, "transport": t.protocol.transport, "callers": t.callers, "nanoseconds": t.sample,
	}
	return func() (time.Duration, error) {
		var s sample
		err := python.sendRequest(request, &s)
		return s.getTimePerCall(), err
	}
}
