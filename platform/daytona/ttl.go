package daytona

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/rfb/rfb/internal/driver"
)

// generatedName matches the names that Create gives. They are a stored format.
var generatedName = regexp.MustCompile(`^sbx-[a-z2-7]{12}$`)

var errNoTTL = driver.NewUnsupportedError("this Daytona server has no TTL; the open-source server lacks it")

// convertToMinutes rounds a positive ttl up to Daytona's unit.
func (c *client) convertToMinutes(ttl time.Duration) int {
	minutes := int((ttl-1)/time.Minute + 1)
	if ttl%time.Minute != 0 {
		c.warnf("Daytona counts whole minutes, so the TTL of %v is rounded up to %v", ttl, time.Duration(minutes)*time.Minute)
	}
	return minutes
}

// checkTTL fails unless the sandbox expires about that many minutes after start.
// Both times are the server's, so the client's clock does not matter.
func (r *sandboxRecord) checkTTL(start string, minutes int) error {
	if r.AutoDestroyAt == "" {
		return errNoTTL
	}
	if granted := parseTime(r.AutoDestroyAt).Sub(parseTime(start)).Minutes(); granted < float64(minutes-1) {
		return driver.NewRemoteError(errors.ErrUnsupported, "the TTL is %d minutes, but the organization's maximum lifespan reduces it to %.0f", minutes, granted)
	}
	return nil
}

func (s *sandbox) SetTTL(ctx context.Context, remaining time.Duration) error {
	minutes := s.client.convertToMinutes(remaining)
	record, err := s.update(ctx, fmt.Sprint("/ttl/", minutes), nil)
	if errors.Is(err, errUnknownRoute) {
		return errNoTTL
	}
	if err != nil {
		return err
	}
	if err := record.checkTTL(record.UpdatedAt, minutes); err != nil {
		return err
	}
	if record.AutoStopInterval != 0 { // as in Create
		_, err = s.update(ctx, "/autostop/0", nil)
	}
	return driver.MarkMayHaveRun(cmp.Or(err, s.disableLegacyAutoDelete(ctx, record)))
}

func (r *sandboxRecord) hasAutoDelete() bool {
	return r.AutoDeleteInterval != nil && *r.AutoDeleteInterval >= 0
}

// disableLegacyAutoDelete repairs a sandbox from an earlier version of sbx,
// which configured Daytona to delete the disk some minutes after any stop.
func (s *sandbox) disableLegacyAutoDelete(ctx context.Context, record *sandboxRecord) (err error) {
	if record.hasAutoDelete() && generatedName.MatchString(record.Name) {
		_, err = s.update(ctx, "/autodelete/-1", nil)
	}
	return err
}

// protectDisk runs before a stop. It leaves the setting of another tool's sandbox unchanged.
func (s *sandbox) protectDisk(ctx context.Context, record *sandboxRecord) error {
	switch {
	case !record.hasAutoDelete() || generatedName.MatchString(record.Name):
		return s.disableLegacyAutoDelete(ctx, record)
	case *record.AutoDeleteInterval == 0:
		return driver.NewUnsupportedError("the sandbox is ephemeral (autoDeleteInterval is 0), so stopping would delete it")
	}
	s.client.warnf("Daytona deletes sandbox %s once it has been stopped for %d minutes (autoDeleteInterval)", s.id, *record.AutoDeleteInterval)
	return nil
}
