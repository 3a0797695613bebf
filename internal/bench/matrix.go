package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rfb/rfb/rfbtest"
)

const matrixCaption = "Mean time for a call, the server's included, then its round trips and, after a slash, its requests if there are more."

func (c *config) runMatrix(ctx context.Context) error {
	targets := slices.DeleteFunc(slices.Clone(guestTargets), func(p guestTarget) bool { return !c.hasSelectedOperations(p) })
	columns := []string{"Call"}
	cells := map[*operation][]string{}
	var failures []error
	for _, p := range targets {
		column, err := c.measureTarget(ctx, p)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		columns, failures = append(columns, p.name), append(failures, err)
		for _, item := range operations {
			cells[item] = append(cells[item], column[item])
		}
	}
	results := c.newTable(matrixCaption, columns...)
	for _, item := range operations {
		if strings.Join(cells[item], "") != "" {
			results.writeRow(append([]string{item.name}, cells[item]...)...)
		}
	}
	return errors.Join(failures...)
}

// hasSelectedOperations reports whether p is available and the filter selects an operation on it.
func (c *config) hasSelectedOperations(p guestTarget) bool {
	if _, err := os.Stat(c.guests); p.real && err != nil {
		return false
	}
	return slices.ContainsFunc(operations, func(item *operation) bool { return c.isSelected(item, p) })
}

func (c *config) isSelected(item *operation, p guestTarget) bool {
	return c.matchesFilter("matrix", item.name, p.name) && !(p.real && slices.Contains(controllerOperations, item))
}

// measureTarget fills one column. A failed call does not stop the others.
func (c *config) measureTarget(ctx context.Context, p guestTarget) (column map[*operation]string, err error) {
	s := &testbed{guestTarget: p, done: map[*operation]bool{}}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.open(ctx, c.guests); err != nil {
		return nil, fmt.Errorf("%s: %w", p.name, err)
	}
	ctx, column = s.requestCounter.traceHTTP(ctx), map[*operation]string{}
	for _, item := range operations {
		if !c.isSelected(item, p) || ctx.Err() != nil {
			continue
		}
		switch cell, failure := c.measure(ctx, s, item); {
		case errors.Is(failure, errors.ErrUnsupported):
			column[item] = "unsupported"
		case failure != nil:
			column[item], err = "failed", errors.Join(err, fmt.Errorf("%s on %s: %.500s", item.name, p.name, failure))
		default:
			column[item] = cell
		}
	}
	return column, err
}

func (c *config) measure(ctx context.Context, s *testbed, item *operation) (cell string, err error) {
	if err := s.runPrerequisite(ctx, item.prerequisite); err != nil {
		return "", err
	}
	s.done[item] = true
	s.requestCounter.requests.Store(0)
	s.requestCounter.roundTrips.Store(0)
	timed, err := repeatCall(c.sample, 1, func(int) error { return item.do(ctx, s) })
	if s.fake.Guest == rfbtest.StockAgent { // the counter cannot see the calls inside a helper session
		return formatTime(timed.getTimePerCall()), err
	}
	perCall := func(total int64) int64 { return (total + timed.Calls/2) / timed.Calls }
	roundTrips, requests := perCall(s.requestCounter.roundTrips.Load()), perCall(s.requestCounter.requests.Load())
	if cell = fmt.Sprint(formatTime(timed.getTimePerCall()), " · ", roundTrips); requests > roundTrips {
		cell += fmt.Sprint("/", requests)
	}
	return cell, err
}

// runPrerequisite runs, untimed, an operation that a row depends on and the filter excluded.
func (s *testbed) runPrerequisite(ctx context.Context, prerequisite *operation) error {
	if prerequisite == nil || s.done[prerequisite] {
		return nil
	}
	s.done[prerequisite] = true
	if err := s.runPrerequisite(ctx, prerequisite.prerequisite); err != nil {
		return err
	}
	return prerequisite.do(ctx, s)
}
