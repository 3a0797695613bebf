package controller

import (
	"cmp"
	"crypto/subtle"
	"io"
	"net/http"
	"strings"

	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/rfbtest/internal/fault"
)

const maxBody = 2 << 20

type route struct {
	method, pattern string
	serve           func(*Controller, *call) reply
}

var routes = []route{
	{"GET", "/healthz", serveConstant(object{"ok": true})},
	{"GET", "/version", serveConstant(object{"version": "0.5.3", "api": "v1"})},
	{"GET", "/v1/snapshots", (*Controller).listSnapshots},
	{"POST", "/v1/snapshots", (*Controller).createSnapshot},
	{"DELETE", "/v1/snapshots/{tag}", (*Controller).deleteSnapshot},
	{"GET", "/v1/snapshots/{tag}/info", (*Controller).getSnapshotInfo},
	{"POST", "/v1/snapshots/{tag}/compact", (*Controller).compactSnapshot},
	{"GET", "/v1/sandboxes", (*Controller).listSandboxes},
	{"POST", "/v1/sandboxes", (*Controller).createSandboxes},
	{"GET", "/v1/sandboxes/{id}", (*Controller).getSandbox},
	{"DELETE", "/v1/sandboxes/{id}", (*Controller).deleteSandbox},
	{"POST", "/v1/sandboxes/{id}/ping", (*Controller).pingSandbox},
	{"POST", "/v1/sandboxes/{id}/exec", (*Controller).execCommand},
	{"POST", "/v1/sandboxes/{id}/eval", (*Controller).evalCode},
	{"POST", "/v1/sandboxes/{id}/branch", (*Controller).branchSandbox},
	{"GET", "/v1/workspaces", (*Controller).listWorkspaces},
	{"POST", "/v1/workspaces", (*Controller).createWorkspace},
	{"GET", "/v1/workspaces/{name}", (*Controller).getWorkspace},
	{"DELETE", "/v1/workspaces/{name}", (*Controller).deleteWorkspace},
	{"POST", "/v1/workspaces/{name}/suspend", (*Controller).suspendWorkspace},
	{"POST", "/v1/workspaces/{name}/resume", (*Controller).resumeWorkspace},
}

func serveConstant(body object) func(*Controller, *call) reply {
	return func(*Controller, *call) reply { return newJSONReply(http.StatusOK, body) }
}

// match reports whether path matches the route, and returns the value of its wildcard.
func (r route) match(path string) (name string, ok bool) {
	prefix, rest, hasWildcard := strings.Cut(r.pattern, "{")
	if !hasWildcard {
		return "", path == r.pattern
	}
	_, suffix, _ := strings.Cut(rest, "}")
	name, hasPrefix := strings.CutPrefix(path, prefix)
	name, hasSuffix := strings.CutSuffix(name, suffix)
	return name, hasPrefix && hasSuffix && name != "" && !strings.Contains(name, "/")
}

// findRoute does not use http.ServeMux, whose redirects and error bodies differ from the real router's.
func findRoute(method, path string) (found route, name string) {
	found = route{method: method, pattern: path}
	var allowed []string
	for _, r := range routes {
		if wildcard, ok := r.match(path); ok {
			if r.method == method {
				return r, wildcard
			}
			found.pattern, name = r.pattern, wildcard
			allowed = append(allowed, r.method)
		}
	}
	found.serve = func(*Controller, *call) reply {
		if allowed == nil {
			return reply{status: http.StatusNotFound}
		}
		return reply{status: http.StatusMethodNotAllowed, allow: strings.Join(allowed, ",")}
	}
	return found, name
}

func (c *Controller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !c.beginRequest() {
		panic(http.ErrAbortHandler)
	}
	defer c.requests.Done()
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	route, name := findRoute(r.Method, r.URL.EscapedPath())
	seen := fault.Request{Op: route.method + " " + route.pattern, Path: r.URL.RequestURI(), Body: body}
	if strings.Contains(route.pattern, "{id}") {
		seen.Sandbox = name
	}
	f := c.config.Hook(seen)
	driver.Sleep(r.Context(), f.Delay)
	switch {
	case f.Drop:
		panic(http.ErrAbortHandler)
	case f.Status != 0 && f.Reply != nil:
		reply{status: f.Status, body: f.Reply}.send(w)
	case f.Status != 0 || f.Error != "":
		status := cmp.Or(f.Status, http.StatusInternalServerError)
		newErrorReply(status, "%s", cmp.Or(f.Error, strings.ToLower(http.StatusText(status)))).send(w)
	case f.Reply != nil:
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			conn.Write(f.Reply)
			conn.Close()
		}
	default:
		response := c.serveRoute(route, &call{Request: r, name: name, body: body, fault: f})
		driver.Sleep(r.Context(), f.Hold)
		if !f.Reset {
			response.send(w)
		} else if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fault.ResetConn(conn)
		}
	}
}

func (c *Controller) serveRoute(route route, call *call) reply {
	if route.pattern != "/healthz" {
		token, ok := strings.CutPrefix(call.Header.Get("Authorization"), "Bearer ")
		if !ok {
			return newErrorReply(http.StatusUnauthorized, "missing bearer token")
		}
		if subtle.ConstantTimeCompare([]byte(strings.TrimSpace(token)), []byte(c.config.Token)) != 1 {
			return newErrorReply(http.StatusUnauthorized, "invalid bearer token")
		}
	}
	// Close guests outside the lock: a command's handler may be calling the server.
	defer func() {
		for _, guest := range call.guestsToClose {
			guest.Close()
		}
	}()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		panic(http.ErrAbortHandler)
	}
	return route.serve(c, call)
}
