package codesandbox

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

// A sandbox's tags are its only metadata, and are set once. They are a stored format.
const (
	// sdkTag distinguishes what this package and the vendor's SDK create from templates and users' projects.
	sdkTag          = "sdk"
	idleTagPrefix   = "sbx-idle-" // followed by the idle timeout in seconds
	envKeyTagPrefix = "sbx-env-"  // followed by the key of the stored environment
	privatePortsTag = "sbx-private-ports"
)

const (
	stateRunning = "running"
	stateStopped = "stopped"

	previewTokenTTL = 24 * time.Hour
)

// A sandboxRecord is a sandbox as the API describes it.
type sandboxRecord struct {
	ID        string
	Tags      []string
	Privacy   int
	CreatedAt string `json:"created_at"`
}

func (r sandboxRecord) hasInvalidID() bool { return !idPattern.MatchString(r.ID) }

// getTagValue returns what follows prefix in the first tag that has it.
func (r sandboxRecord) getTagValue(prefix string) string {
	for _, tag := range r.Tags {
		if value, ok := strings.CutPrefix(tag, prefix); ok {
			return value
		}
	}
	return ""
}

// A sandbox implements driver.Sandbox.
type sandbox struct {
	driver.UnsupportedSandbox
	platform   *platform
	record     sandboxRecord
	info       driver.SandboxInfo
	connection *connection
}

func (p *platform) newSandbox(record sandboxRecord, state string) *sandbox {
	createdAt, _ := time.Parse(time.RFC3339, record.CreatedAt)
	// A start without the idle timeout may reset it, so every start repeats it.
	idleSeconds, _ := strconv.Atoi(record.getTagValue(idleTagPrefix))
	connection := p.newConnection(record.ID, startOptions{IdleSeconds: idleSeconds})
	connection.envKey = record.getTagValue(envKeyTagPrefix)
	connection.waitForBoot = func(a *agent, ctx context.Context) error {
		if a.bootType == bootCold && !connection.isCreating.Load() {
			p.config.Logger.Warn("sandbox " + record.ID + " resumed with a cold boot: its processes, and possibly files outside the workspace, are gone")
		}
		return a.waitForContainer(ctx)
	}
	return &sandbox{
		platform: p, record: record, connection: connection,
		info: driver.SandboxInfo{ID: record.ID, CreatedAt: createdAt, State: state},
	}
}

func (s *sandbox) GetInfo() driver.SandboxInfo { return s.info }

// Open sends nothing: a connection resumes its VM whenever a call needs it.
func (s *sandbox) Open(context.Context) (driver.Connection, error) { return s.connection, nil }

func (s *sandbox) Refresh(ctx context.Context) (stale bool, err error) {
	_, err = s.platform.getRecord(ctx, s.info.ID)
	return false, err
}

func (s *sandbox) Suspend(ctx context.Context) error {
	err := s.platform.stopVM(ctx, s.info.ID, "hibernate")
	if err == nil {
		s.connection.disconnect(errSuspended)
	}
	return err
}

// GetPreview does not resume the sandbox; the first request to the URL does.
func (s *sandbox) GetPreview(ctx context.Context, port int) (driver.Preview, error) {
	preview := driver.Preview{URL: fmt.Sprintf("https://%s-%d.csb.app", s.info.ID, port)}
	if !s.hasPrivatePorts() {
		_, err := s.platform.getRecord(ctx, s.info.ID)
		return preview, err
	}
	var response struct{ Token struct{ Token string } }
	body := map[string]string{"expires_at": time.Now().Add(previewTokenTTL).UTC().Format(time.RFC3339)}
	err := s.platform.callAPI(ctx, rest.Request{Method: http.MethodPost, Path: "/sandbox/" + s.info.ID + "/tokens", JSON: body}, &response)
	if err == nil && response.Token.Token == "" {
		err = driver.NewDecodeError("the response has no preview token")
	}
	if err != nil {
		return driver.Preview{}, fmt.Errorf("creating a preview token: %w", err)
	}
	preview.Header = http.Header{"Csb-Preview-Token": {response.Token.Token}}
	return preview, nil
}

// hasPrivatePorts reads the tags, because the API does not report the setting. For
// a sandbox that another program created, Options.PublicPorts decides.
func (s *sandbox) hasPrivatePorts() bool {
	if s.record.getTagValue(idleTagPrefix) == "" {
		return !s.platform.options.PublicPorts
	}
	return slices.Contains(s.record.Tags, privatePortsTag)
}
