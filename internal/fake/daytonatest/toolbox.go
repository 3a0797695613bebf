package daytonatest

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// proxyIdleTimeout is how long a command may run before the proxy closes its connection.
const proxyIdleTimeout = time.Minute

type toolboxHandler func(w http.ResponseWriter, r *http.Request, m *cloud.Machine)

func (s *Server) newProxyHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /build-logs/{id}", s.serveLogs)
	for pattern, handle := range map[string]toolboxHandler{
		"POST /toolbox/{id}/process/execute":     s.proxyExecute,
		"GET /toolbox/{id}/work-dir":             getWorkdir,
		"POST /toolbox/{id}/files/bulk-upload":   bulkUpload,
		"GET /toolbox/{id}/files/download":       s.download,
		"POST /toolbox/{id}/files/bulk-download": bulkDownload,

		"POST /toolbox/{id}/process/pty":                  s.createTerminal,
		"GET /toolbox/{id}/process/pty/{session}/connect": s.connectTerminal,
		"POST /toolbox/{id}/process/pty/{session}/resize": s.resizeTerminal,
		"DELETE /toolbox/{id}/process/pty/{session}":      s.deleteTerminal,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			switch m := s.GetMachine(r.PathValue("id")); {
			case m == nil:
				writeDaemonError(w, r, http.StatusNotFound, "sandbox not found")
			case !m.IsRunning():
				writeDaemonError(w, r, http.StatusBadRequest, "no IP address found. Is the Sandbox started?")
			default:
				handle(w, r, m)
			}
		})
	}
	return mux
}

// InjectBadGateways makes the proxy replace the response to every nth command
// from now on with a 502, after the command has run. Zero disables it.
func (s *Server) InjectBadGateways(interval int) {
	s.executeCount.Store(0)
	s.badGatewayInterval.Store(int64(interval))
}

// proxyExecute adds the proxy's faults to execute. Neither of them stops the command.
func (s *Server) proxyExecute(w http.ResponseWriter, r *http.Request, m *cloud.Machine) {
	var req executeRequest
	if message := req.read(r); message != "" {
		writeDaemonError(w, r, http.StatusBadRequest, message)
		return
	}
	count, interval := s.executeCount.Add(1), s.badGatewayInterval.Load()
	results := make(chan executeResult, 1)
	go func() { results <- execute(req, m) }()
	select {
	case <-time.After(proxyIdleTimeout):
		panic(http.ErrAbortHandler)
	case result := <-results:
		switch {
		case result.isStopped || interval > 0 && count%interval == 0:
			w.WriteHeader(http.StatusBadGateway)
		case result.timedOut:
			writeDaemonError(w, r, http.StatusRequestTimeout, "command execution timeout")
		default:
			cloud.WriteJSON(w, http.StatusOK, result)
		}
	}
}

func writeDaemonError(w http.ResponseWriter, r *http.Request, status int, message string) {
	kind := http.StatusText(status)
	cloud.WriteJSON(w, status, map[string]any{
		"statusCode": status,
		"message":    strings.ToLower(kind) + ": " + message,
		"code":       strings.ToUpper(strings.ReplaceAll(kind, " ", "_")),
		"timestamp":  time.Now().UTC(),
		"path":       strings.TrimPrefix(r.URL.Path, "/toolbox/"+r.PathValue("id")),
		"method":     r.Method,
	})
}

func getWorkdir(w http.ResponseWriter, _ *http.Request, m *cloud.Machine) {
	cloud.WriteJSON(w, http.StatusOK, map[string]string{"dir": m.Dir})
}

// resolvePath leaves "~" as an ordinary name.
func resolvePath(m *cloud.Machine, path string) string {
	if strings.HasPrefix(path, "~") {
		path = "./" + path
	}
	return m.ResolvePath(path)
}

var envName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

type executeRequest struct {
	Command, Cwd string
	Envs         map[string]string
	Timeout      int
}

func (req *executeRequest) read(r *http.Request) (message string) {
	if err := cloud.ReadJSON(r, req); err != nil {
		return "invalid request body: " + err.Error()
	}
	if strings.TrimSpace(req.Command) == "" {
		return "command cannot be empty or whitespace-only"
	}
	for name := range req.Envs {
		if !envName.MatchString(name) {
			return "invalid environment variable name: '" + name + "'"
		}
	}
	return ""
}

type executeResult struct {
	ExitCode int    `json:"exitCode"`
	Output   string `json:"result"`

	timedOut, isStopped bool
}

// execute feeds the command to a shell's stdin and returns once every process
// has closed the one pipe that is both stdout and stderr.
func execute(req executeRequest, m *cloud.Machine) executeResult {
	running := m.Context()
	bash, _ := exec.LookPath("bash")
	var output bytes.Buffer
	cmd := m.NewCommand(req.Envs, cmp.Or(bash, "sh"))
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = resolvePath(m, req.Cwd), strings.NewReader(req.Command), &output, &output
	if _, err := os.Stat(m.Dir); req.Cwd == "" && errors.Is(err, fs.ErrNotExist) {
		// The real daemon's children inherit its unlinked directory.
		cmd.Dir = filepath.Dir(m.Dir)
		cmd.Args = append(cmd.Args, "-c", `mkdir unlinked.$$ && cd unlinked.$$ && rmdir ../unlinked.$$ && exec "$0"`, cmd.Path)
	}
	timedOut, err := runWithTimeout(cmd, time.Duration(req.Timeout)*time.Second)
	if err != nil {
		output.WriteString(err.Error())
	}
	return executeResult{cmd.ProcessState.ExitCode(), output.String(), timedOut, running.Err() != nil}
}

// runWithTimeout returns an error only if cmd does not start. A zero limit is none.
func runWithTimeout(cmd *exec.Cmd, limit time.Duration) (timedOut bool, err error) {
	if err := cmd.Start(); err != nil {
		return false, err
	}
	if limit > 0 {
		timer := time.AfterFunc(limit, func() { cloud.KillGroup(cmd) })
		defer func() { timedOut = !timer.Stop() }()
	}
	cmd.Wait()
	return false, nil
}
