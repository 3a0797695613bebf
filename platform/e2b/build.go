package e2b

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/dockerfile"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
)

const (
	maxTemplateName  = 128
	pollInterval     = 250 * time.Millisecond
	maxFinalLogPages = 200        // log pages, of 100 entries each, read after a build has finished
	readyCmd         = "sleep 20" // how long a start command runs before the snapshot
)

// createFromBuild builds the template unless it is cached, and creates the sandboxes.
func (p *platform) createFromBuild(ctx context.Context, spec sandboxSpec) ([]driver.Sandbox, error) {
	build, err := dockerfile.LoadRequest(spec.Build)
	if err != nil {
		return nil, err
	}
	r, err := translate(build)
	if err != nil {
		return nil, err
	}
	for _, note := range r.notes {
		p.config.Logger.Warn(note)
	}
	spec.Tag, spec.Env = getTemplateName(build, spec), buildSandboxEnv(r.env, spec.Env)
	if !spec.Build.ForceRebuild {
		cached, err := p.hasTemplate(ctx, spec.Tag)
		if err != nil {
			return nil, driver.MarkNotRun(err)
		}
		if cached {
			// An older server also reports a template whose only build failed.
			if sandboxes, err := p.createAll(ctx, spec); !isNotFound(err) {
				return sandboxes, err
			}
		}
	}
	if err := p.buildTemplate(ctx, spec, r); err != nil {
		return nil, fmt.Errorf("building template %s: %w", spec.Tag, wrapLimitError(err))
	}
	return p.createAll(ctx, spec)
}

// getTemplateName includes a requested size, because a built template has a fixed one.
func getTemplateName(build *dockerfile.Build, spec sandboxSpec) string {
	var suffix string
	if spec.CPUCount != 0 {
		suffix += fmt.Sprintf("-%dcpu", spec.CPUCount)
	}
	if spec.MemoryLimitMiB != 0 {
		suffix += fmt.Sprintf("-%dmib", spec.MemoryLimitMiB)
	}
	return build.TruncateName(maxTemplateName-len(suffix)) + suffix
}

// hasTemplate looks up the default version, because the bare name exists from the moment a build is requested.
func (p *platform) hasTemplate(ctx context.Context, name string) (bool, error) {
	base, version, _ := strings.Cut(name, ":")
	path := "/templates/aliases/" + url.PathEscape(base) + "%3A" + url.PathEscape(cmp.Or(version, "default"))
	err := p.api.JSON(ctx, rest.Request{Method: http.MethodGet, Path: path}, nil)
	if rest.GetStatus(err) == http.StatusNotFound {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("looking up template %s: %w", name, wrapAPIError(err))
	}
	return true, nil
}

// buildTemplate builds a template and returns once it is ready.
func (p *platform) buildTemplate(ctx context.Context, spec sandboxSpec, r *recipe) error {
	fmt.Fprintf(spec.Build.Log, "building template %s\n", spec.Tag)
	var ids struct{ TemplateID, BuildID string }
	if err := p.slowAPI.JSON(ctx, rest.Request{Method: http.MethodPost, Path: "/v3/templates", JSON: spec.addSize(object{"name": spec.Tag})}, &ids); err != nil {
		return err
	}
	if !identifierPattern.MatchString(ids.TemplateID) || !identifierPattern.MatchString(ids.BuildID) {
		return driver.NewDecodeError("build response has no valid templateID and buildID")
	}
	templatePath := "/templates/" + ids.TemplateID
	for i := range r.steps {
		if s := &r.steps[i]; s.Type == "COPY" {
			if err := p.sendFiles(ctx, templatePath, s); err != nil {
				return fmt.Errorf("sending %q: %w", s.Args[0], err)
			}
		}
	}
	body := object{"fromImage": r.image, "steps": r.steps, "force": spec.Build.ForceRebuild}
	if r.startCmd != "" {
		body["startCmd"], body["readyCmd"] = r.startCmd, readyCmd
	}
	buildPath := templatePath + "/builds/" + ids.BuildID
	if err := p.slowAPI.JSON(ctx, rest.Request{Method: http.MethodPost, Path: "/v2" + buildPath, JSON: body}, nil); err != nil {
		return err
	}
	return p.followBuild(ctx, buildPath, spec.Build.Log)
}

// sendFiles sets a COPY step's hash, and uploads its archive unless E2B has it already.
func (p *platform) sendFiles(ctx context.Context, templatePath string, s *step) error {
	archive, err := s.files.TarGzip()
	if err != nil {
		return err
	}
	s.FilesHash = archive.SHA256
	var target struct {
		Present bool
		URL     string
		Headers map[string]string
	}
	err = p.slowAPI.JSON(ctx, rest.Request{Method: http.MethodGet, Path: templatePath + "/files/" + s.FilesHash}, &target)
	if err != nil || target.Present {
		return err
	}
	uploadURL, err := url.Parse(target.URL)
	if err != nil || uploadURL.Host == "" {
		return driver.NewDecodeError("response has no valid upload URL")
	}
	header := http.Header{}
	for name, value := range target.Headers {
		header.Set(name, value)
	}
	body := archive.Open()
	defer body.Close()
	_, err = p.newKeylessClient(target.URL, uploadURL.RawQuery).Upload(ctx, rest.Request{Method: http.MethodPut, Header: header, Body: body, Length: archive.Size})
	return err
}

type buildStatus struct {
	Status     string
	LogEntries []struct{ Message string }
	Reason     struct{ Message string }
}

// followBuild copies a build's log until the build has finished and the log is drained.
func (p *platform) followBuild(ctx context.Context, buildPath string, log io.Writer) error {
	for offset, drained := 0, 0; ; {
		var s buildStatus
		path := fmt.Sprintf("%s/status?logsOffset=%d", buildPath, offset)
		if err := p.slowAPI.JSON(ctx, rest.Request{Method: http.MethodGet, Path: path}, &s); err != nil {
			return err
		}
		offset += len(s.LogEntries)
		for _, entry := range s.LogEntries {
			fmt.Fprintln(log, strings.TrimRight(entry.Message, "\r\n"))
		}
		switch {
		case s.Status == "waiting" || s.Status == "building":
			if err := driver.Sleep(ctx, pollInterval); err != nil {
				return err
			}
		case s.Status != "ready" && s.Status != "error":
			return driver.NewDecodeError("the build has the unknown status %.40q", s.Status)
		case len(s.LogEntries) > 0 && drained < maxFinalLogPages:
			drained++
		case s.Status == "ready":
			return nil
		default:
			return driver.NewRemoteError(nil, "the build failed: %s", cmp.Or(strings.TrimSpace(s.Reason.Message), "no reason reported"))
		}
	}
}
