package e2btest

import (
	"fmt"
	"go/version"
	"maps"
	"net/http"
	"strings"

	"github.com/rfb/rfb/internal/fake/cloud"
)

// newEnvdHandler serves every sandbox's daemon, as the proxy in front of them does.
func (s *Server) newEnvdHandler() http.Handler {
	mux := http.NewServeMux()
	for pattern, handler := range map[string]sandboxHandler{
		"GET /health":                         func(w http.ResponseWriter, _ *http.Request, _ *sandbox) { w.WriteHeader(http.StatusNoContent) },
		"POST /process.Process/Start":         serveStream(startProcess),
		"POST /process.Process/Connect":       serveStream(connectProcess),
		"POST /process.Process/List":          serveUnary(listProcesses),
		"POST /process.Process/SendSignal":    serveUnary(sendSignal),
		"POST /process.Process/SendInput":     withProcess("internal", sendInput),
		"POST /process.Process/CloseStdin":    withMinVersion("0.5.2", withProcess("unknown", closeStdin)),
		"POST /process.Process/Update":        withProcess("internal", updateProcess),
		"POST /filesystem.Filesystem/MakeDir": serveUnary(makeDir),
		"POST /filesystem.Filesystem/Remove":  serveUnary(removePath),
		"GET /files":                          withFile(s.downloadFile),
		"GET /envs":                           getEnvVars,
		"POST /files":                         withFile(uploadFile),
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if b := s.authorizeRequest(w, r); b != nil {
				handler(w, r, b)
			}
		})
	}
	return mux
}

// authorizeRequest returns the running sandbox that a request may use, or rejects the request.
func (s *Server) authorizeRequest(w http.ResponseWriter, r *http.Request) *sandbox {
	if strings.Contains(fmt.Sprint(r.URL, r.Header), s.Key) {
		s.t.Errorf("e2btest: a sandbox saw the API key in %s %s", r.Method, r.URL.Path)
	}
	id := r.Header.Get("E2b-Sandbox-Id")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expireSandboxes()
	b, port := s.findSandbox(id), r.Header.Get("E2b-Sandbox-Port")
	switch {
	case id == "" || port == "":
		writeError(w, http.StatusBadRequest, "Invalid host")
	case b == nil || !b.IsRunning():
		cloud.WriteJSON(w, http.StatusBadGateway, object{"sandboxId": id, "message": "The sandbox was not found", "code": http.StatusBadGateway})
	case port != "49983":
		servePreview(w, r, b)
	case b.token == "" || r.Header.Get("X-Access-Token") == b.token || r.URL.Path == "/health":
		return b
	case r.URL.Path == "/files":
		writeError(w, http.StatusUnauthorized, "missing signature query parameter")
	default:
		writeError(w, http.StatusUnauthorized, "unauthorized access, please provide a valid access token or method signing if supported")
	}
	return nil
}

func getEnvVars(w http.ResponseWriter, _ *http.Request, b *sandbox) {
	env := map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": b.ID}
	maps.Copy(env, b.env)
	cloud.WriteJSON(w, http.StatusOK, env)
}

func (b *sandbox) isOlderThan(release string) bool {
	// Go and envd versions have the same ordering.
	return version.Compare("go"+b.envdVersion, "go"+release) < 0
}

func withMinVersion(release string, handler sandboxHandler) sandboxHandler {
	return func(w http.ResponseWriter, r *http.Request, b *sandbox) {
		if b.isOlderThan(release) {
			http.NotFound(w, r)
		} else {
			handler(w, r, b)
		}
	}
}

func (b *sandbox) hasUser(name string) bool {
	return name == "user" || name == "root" || name == "" && !b.isOlderThan("0.4.0")
}
