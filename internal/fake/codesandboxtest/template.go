package codesandboxtest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/rfb/rfb/internal/dockerfile"
	"github.com/rfb/rfb/internal/fake/cloud"
	"github.com/rfb/rfb/internal/msgpack"
)

const (
	clusterCount = 3
	setupShell   = "setup1"
)

var aliasPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

type template struct {
	vms              []*vm
	hasAlias         bool // an alias points at it, or once did
	built, succeeded bool // its VMs count as one build
}

func (s *Server) newTemplate(_ *http.Request, b body) (int, any) {
	t := &template{}
	var sandboxes []object
	for i := range clusterCount {
		v := s.addVM(b.ForkOf, body{Title: b.Title, Tags: b.Tags}) // this route has no privacy field
		if v == nil {
			return http.StatusNotFound, "Not found"
		}
		v.template, t.vms = t, append(t.vms, v)
		sandboxes = append(sandboxes, object{"id": v.ID, "cluster": fmt.Sprint("fc-eu-", i)})
		// The universal template's own container, which takes precedence over .codesandbox/Dockerfile.
		os.Mkdir(v.ResolvePath(".devcontainer"), 0o755)
		os.WriteFile(v.ResolvePath(".devcontainer/devcontainer.json"), []byte(`{"image": "universal"}`), 0o644)
	}
	tag := "pt_" + t.vms[0].ID
	s.templates[tag] = t
	return http.StatusCreated, object{"tag": tag, "sandboxes": sandboxes}
}

func (s *Server) setAlias(r *http.Request, b body) (int, any) {
	space, alias, t := r.PathValue("space"), r.PathValue("alias"), s.templates[b.TagID]
	if t == nil || !aliasPattern.MatchString(space) || !aliasPattern.MatchString(alias) {
		return http.StatusUnprocessableEntity, "The alias or the tag is not valid"
	}
	t.hasAlias, s.templates[space+"@"+alias] = true, t
	return http.StatusOK, object{"namespace": space, "alias": alias, "tag_id": b.TagID, "tag_alias_id": "ta_1", "team_id": "ws_1"}
}

// A setup is what a cold boot runs. It advances one stage each time that it is read.
type setup struct {
	remainingStages int // 2: the steps are not known yet; 1: the container is starting
	log             string
	failed          bool
}

func (st *setup) advance() msgpack.Map {
	step := msgpack.Map{"name": "Starting container", "command": "", "shellId": setupShell, "finishStatus": "SUCCEEDED"}
	progress := msgpack.Map{"state": "FINISHED", "currentStepIndex": 0, "steps": []any{step}}
	switch {
	case st.remainingStages == 2:
		progress["state"], progress["steps"] = "IDLE", []any{}
	case st.remainingStages == 1:
		progress["state"], step["finishStatus"] = "IN_PROGRESS", nil
	case st.failed:
		progress["state"], step["finishStatus"] = "STOPPED", "FAILED"
	}
	st.remainingStages = max(0, st.remainingStages-1)
	return progress
}

// runSetup reads the workspace's Dockerfile and the files that it copies. It runs no step.
func (s *Server) runSetup(v *vm) {
	v.setup = setup{remainingStages: 2}
	build, err := readBuild(v)
	if err == errNoBuild {
		return
	}
	build.Failed = err != nil
	t := cmp.Or(v.template, &template{built: true, succeeded: err == nil})
	if !t.built {
		t.built, t.succeeded = true, s.RecordBuild(build)
	}
	v.imageEnv, v.setup.failed = build.Env, !t.succeeded || err != nil
	for line := range strings.Lines(build.Dockerfile) {
		v.setup.log += "STEP: " + line
	}
	if v.setup.failed {
		v.setup.log += fmt.Sprintln("Error: building the image:", cmp.Or(err, errors.New("exit status 1")))
	}
}

var errNoBuild = errors.New("the workspace has no Dockerfile in use")

func readBuild(v *vm) (cloud.Build, error) {
	build := cloud.Build{Name: v.title, Files: map[string]string{}, Env: map[string]string{}}
	file, context := locateBuild(v)
	text, err := os.ReadFile(file)
	if err != nil {
		return build, errNoBuild
	}
	build.Dockerfile = string(text)
	// dockerfile.Load uses the Dockerfile's directory as the context.
	staged := filepath.Join(context, ".fake-dockerfile")
	if err := errors.Join(os.WriteFile(staged, text, 0o644), os.WriteFile(staged+".dockerignore", []byte(".fake-*"), 0o644)); err != nil {
		return build, err
	}
	defer os.Remove(staged)
	defer os.Remove(staged + ".dockerignore")
	parsed, err := dockerfile.Load(staged)
	if err != nil {
		return build, err
	}
	for _, in := range parsed.Instructions {
		for _, variable := range in.Vars {
			if in.Name == "ENV" && !variable.Value.Inherits {
				build.Env[variable.Name] = variable.Value.Text
			}
		}
	}
	archive, err := parsed.Context.Tar()
	if err != nil {
		return build, err
	}
	content := archive.Open()
	defer content.Close()
	return build, cloud.ReadTar(build.Files, content)
}

func locateBuild(v *vm) (file, context string) {
	config, err := os.ReadFile(v.ResolvePath(".devcontainer/devcontainer.json"))
	if err != nil {
		return v.ResolvePath(".codesandbox/Dockerfile"), v.ResolvePath(".codesandbox")
	}
	var container struct {
		Build struct{ Dockerfile, Context string }
	}
	json.Unmarshal(config, &container) // a bad file names no Dockerfile
	return v.ResolvePath(".devcontainer/" + container.Build.Dockerfile), v.ResolvePath(".devcontainer/" + container.Build.Context)
}
