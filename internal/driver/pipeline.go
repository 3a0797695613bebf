package driver

import (
	"context"
	"sync"
)

// MaxInFlight is the number of concurrent requests in one transfer.
const MaxInFlight = 4

type outcome[T any] struct {
	value T
	err   error
}

// A Future is the result of a call in progress.
type Future[T any] chan outcome[T]

// StartFuture runs work in a goroutine of group.
func StartFuture[T any](group *sync.WaitGroup, work func() (T, error)) Future[T] {
	done := make(Future[T], 1)
	group.Go(func() {
		value, err := work()
		done <- outcome[T]{value, err}
	})
	return done
}

// Wait returns the result, or an error as soon as ctx ends.
func (p Future[T]) Wait(ctx context.Context) (value T, err error) {
	select {
	case result := <-p:
		return result.value, result.err
	case <-ctx.Done():
		return value, NewTransportError(ctx.Err())
	}
}

// RunOrdered fetches n values, MaxInFlight at a time, and passes them to use in order.
func RunOrdered[T any](ctx context.Context, n int64, fetch func(context.Context, int64) (T, error), use func(T) error) error {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var inFlight []Future[T]
	for next := int64(0); next < n || len(inFlight) > 0; inFlight = inFlight[1:] {
		for ; next < n && len(inFlight) < MaxInFlight; next++ {
			i := next
			inFlight = append(inFlight, StartFuture(&group, func() (T, error) { return fetch(ctx, i) }))
		}
		value, err := inFlight[0].Wait(ctx)
		if err == nil {
			err = use(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
