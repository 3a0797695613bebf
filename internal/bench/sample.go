package main

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
)

// A sample is how long some calls took together.
type sample struct {
	Calls   int64
	Elapsed time.Duration
}

func (s sample) getTimePerCall() time.Duration { return s.Elapsed / time.Duration(max(s.Calls, 1)) }

// repeatCall has each caller call do at least once, and until the duration has passed.
func repeatCall(duration time.Duration, callers int, do func(caller int) error) (sample, error) {
	var (
		running sync.WaitGroup
		total   atomic.Int64
	)
	errs, start := make([]error, callers), time.Now()
	for caller := range callers {
		running.Go(func() {
			calls, err := int64(1), do(caller)
			for ; err == nil && time.Since(start) < duration; calls++ {
				err = do(caller)
			}
			total.Add(calls)
			errs[caller] = err
		})
	}
	running.Wait()
	return sample{total.Load(), time.Since(start)}, cmp.Or(errs...)
}
