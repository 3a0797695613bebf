package rfbtest

import (
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

var controllerRecordings = map[string]Controller{"controller-main": CurrentController, "controller-0.5.3": ReleasedController}

func TestControllerRepliesMatchRecordings(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the replies show Linux's tools")
	}
	for name, controller := range controllerRecordings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			compareReplies(t, name, replayControllerRequests(t, NewServer(t, &Options{Controller: controller, Guest: StockAgent, Remote: true})))
		})
	}
}

var (
	sandboxID = regexp.MustCompile(`sb-[0-9a-f]+-[0-9a-f]+`)
	hostPath  = regexp.MustCompile(` /[^ "]+`)
	// Of these keys only the presence is compared.
	hostKeys = regexp.MustCompile(`^(dir|netns|guest_addr|pid|numpy_version|parent_content_hash|.*_(unix|ms|bytes|path))$`)
)

// replayControllerRequests returns a transcript with one paragraph for each request.
func replayControllerRequests(t *testing.T, s *Server) (transcript []string) {
	var id string
	for line := range strings.SplitSeq(readFile(t, "testdata/controller.requests"), "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		parts := append(strings.SplitN(strings.ReplaceAll(expandRepetitions(line), "$ID", id), " ", 3), "")
		status, body, err := sendRequest(newRequest(t, s, parts[0]+" "+parts[1], parts[2]))
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		if ids := sandboxID.FindAllString(body, -1); status < 300 {
			id = slices.Max(append(ids, id))
		}
		transcript = append(transcript, strings.TrimSpace(fmt.Sprintf("> %s\n%d %s", line, status, normalizeBody(body))))
	}
	return transcript
}

// normalizeBody drops what depends on the host, and the framework's description of an invalid request.
func normalizeBody(body string) string {
	var value any
	if json.Unmarshal([]byte(body), &value) != nil {
		kind, _, _ := strings.Cut(body, ":")
		return kind
	}
	maskHostKeys(value)
	return hostPath.ReplaceAllString(sandboxID.ReplaceAllString(toJSON(value), "ID"), " PATH")
}

func maskHostKeys(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			maskHostKeys(item)
		}
	case object:
		for key := range value {
			if hostKeys.MatchString(key) {
				value[key] = "*"
			}
		}
	}
}
