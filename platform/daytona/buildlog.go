package daytona

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// logDrainTimeout is the timeout for the rest of a log after its build has ended.
const logDrainTimeout = 2 * time.Second

// A buildLog copies one build's output to the user. Its failures never fail the build.
type buildLog struct {
	client *client
	output io.Writer          // nil disables the copy
	cancel context.CancelFunc // nil until it follows
	done   chan error
}

// follow starts the copy, unless that has been done or there is no log yet.
// owner is the API path of the snapshot or the sandbox being built.
func (l *buildLog) follow(ctx context.Context, owner string) {
	if l.cancel != nil || l.output == nil {
		return
	}
	address, err := l.client.fetchURL(ctx, owner+"/build-logs-url")
	if errors.Is(err, driver.ErrNotFound) || ctx.Err() != nil {
		return
	}
	ctx, l.cancel = context.WithCancel(ctx)
	l.done = make(chan error, 1)
	go func() {
		if err == nil {
			err = l.copyFrom(ctx, address)
		}
		if ctx.Err() != nil {
			err = nil
		}
		l.done <- err
	}()
}

func (l *buildLog) copyFrom(ctx context.Context, address string) error {
	source, err := l.client.newAuthorizedClient(address)
	if err != nil {
		return err
	}
	query := "?follow=true"
	if strings.Contains(address, "?") {
		query = "&follow=true"
	}
	resp, err := source.Do(ctx, rest.Request{Method: http.MethodGet, Path: query})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(l.output, resp.Body)
	return err
}

// finish returns once nothing more will be written.
func (l *buildLog) finish() {
	if l.cancel == nil {
		return
	}
	defer l.cancel()
	defer time.AfterFunc(logDrainTimeout, l.cancel).Stop()
	if err := <-l.done; err != nil {
		l.client.warnf("the build log is incomplete: %v", err)
	}
}
