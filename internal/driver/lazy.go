package driver

import (
	"context"
	"sync"
	"sync/atomic"
)

// A Lazy caches a value that is loaded on first use. Unlike sync.OnceValues it
// does not cache an error, and each waiter observes its own context.
type Lazy[T any] struct {
	value    atomic.Pointer[T]
	initLock sync.Once
	lock     chan struct{}
}

// Get returns the value, calling load if it is not set.
func (l *Lazy[T]) Get(ctx context.Context, load func(context.Context) (T, error)) (T, error) {
	if value, isSet := l.GetIfSet(); isSet {
		return value, nil
	}
	return l.loadValue(ctx, load)
}

// GetIfSet returns the value without loading it.
func (l *Lazy[T]) GetIfSet() (value T, isSet bool) {
	if stored := l.value.Load(); stored != nil {
		return *stored, true
	}
	return value, false
}

// SetIfUnset stores the result of newValue, unless the value is set.
func (l *Lazy[T]) SetIfUnset(newValue func() T) {
	if l.value.Load() == nil {
		l.value.CompareAndSwap(nil, new(newValue()))
	}
}

// Reset clears the value and returns it.
func (l *Lazy[T]) Reset() (value T, wasSet bool) {
	if stored := l.value.Swap(nil); stored != nil {
		return *stored, true
	}
	return value, false
}

func (l *Lazy[T]) loadValue(ctx context.Context, load func(context.Context) (T, error)) (value T, err error) {
	l.initLock.Do(func() { l.lock = make(chan struct{}, 1) })
	select {
	case l.lock <- struct{}{}:
		defer func() { <-l.lock }()
	case <-ctx.Done():
		return value, MarkNotRun(ctx.Err())
	}
	if value, isSet := l.GetIfSet(); isSet {
		return value, nil
	}
	if value, err = load(ctx); err == nil {
		l.value.Store(&value)
	}
	return value, MarkNotRun(err)
}
