// Package cloud contains what the fakes of the cloud platforms share: a loopback
// server, sandboxes whose commands are real processes, an object store, and the
// interface through which one black-box suite drives them all.
//
// A fake isolates nothing. Its commands run as the user who runs the tests.
package cloud

import "time"

// A Fake is a platform as the black-box suite sees it.
// A type that embeds *Server needs to add only GetEnv.
type Fake interface {
	// GetEnv returns the NAME=value pairs that point sbx at the fake.
	GetEnv() []string
	// ListSandboxIDs lists the sandboxes that exist, running or not, oldest first.
	ListSandboxIDs() []string
	// GetDir returns the local directory where a sandbox's commands start.
	GetDir(id string) string
	// KillSandbox terminates a sandbox while clients are using it.
	KillSandbox(id string)
	// TruncateNextDownload makes the next file download abort halfway.
	TruncateNextDownload()
	// GetExpiry returns when the platform would delete a sandbox: zero for never.
	GetExpiry(id string) time.Time
	// ListBuilds lists the template builds so far, failed ones too.
	ListBuilds() []Build
	// FailNextBuild makes the next template build fail.
	FailNextBuild()
	// ListRequests lists the HTTP requests so far.
	ListRequests() []Request
	// SetDelay adds d to every round trip.
	SetDelay(d time.Duration)
}

// A Build is a template build as the platform received it.
type Build struct {
	Name       string
	Dockerfile string            // on platforms that take the text
	Steps      [][]string        // on those that take steps: the type, then its arguments
	Files      map[string]string // contents of the context's regular files, by slash-separated path
	Env        map[string]string // what the ENV instructions set
	Failed     bool              // set by Server.RecordBuild
}
