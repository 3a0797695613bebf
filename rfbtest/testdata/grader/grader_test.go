package grader

import (
	"context"
	"testing"
	"testing/fstest"

	"github.com/rfb/rfb/rfbtest"
)

func TestGrade(t *testing.T) {
	server := rfbtest.NewServer(t, &rfbtest.Options{
		Files: fstest.MapFS{"check.sh": {Data: []byte(`test "$(sh solution.sh)" = 42`)}},
	})
	for solution, expected := range map[string]bool{"echo 42": true, "echo 41": false} {
		if got, err := Grade(t.Context(), server.Client(), solution); got != expected || err != nil {
			t.Errorf("Grade(%q) = %t, %v", solution, got, err)
		}
	}
}

func TestGradeWithoutProcesses(t *testing.T) {
	server := rfbtest.NewServer(t, &rfbtest.Options{
		Handler: func(context.Context, *rfbtest.Command) int { return 0 },
	})
	if passed, err := Grade(t.Context(), server.Client(), "anything"); !passed {
		t.Errorf("did not pass: %v", err)
	}
}

func TestGradeCleansUpAfterALostConnection(t *testing.T) {
	server := rfbtest.NewServer(t, &rfbtest.Options{
		Fault: func(r rfbtest.Request) rfbtest.Fault { return rfbtest.Fault{Reset: r.Op == "exec"} },
	})
	if _, err := Grade(t.Context(), server.Client(), "echo 42"); err == nil {
		t.Error("no error")
	}
	if remaining := server.SandboxIDs(); len(remaining) > 0 {
		t.Errorf("leaked sandboxes %v", remaining)
	}
}
