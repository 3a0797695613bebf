// Package rfb runs untrusted code in sandboxes: on this machine, in forkd microVMs,
// and on E2B, Daytona and CodeSandbox.
//
// An [RfbClient] creates sandboxes on one [Platform]; the packages under
// rfb/platform provide them, and the default is a forkd controller. A [Sandbox] is
// the same on all of them:
//
//   - [Sandbox.Command] runs a program as os/exec does, and [Sandbox.StartJob] one that outlives the client.
//   - [Sandbox.UploadDir], [Sandbox.DownloadDir], [Sandbox.Upload] and [Sandbox.Download] transfer files.
//   - [Sandbox.SearchFiles] and [Sandbox.FS] read them in place.
//   - [Sandbox.Fork] copies the sandbox.
//
// Exec, Eval, Stream, Ls, Find, Grep, Read and Write have Python parity: they
// mirror the Python RFB SDK, with its requests and its size limits. Package rfbtest
// is a server to test against. Packages agenttools and changeset give a model tools
// for a sandbox, and return its edits to the host.
//
// Options pointers may be nil, and their zero values are the defaults. Relative
// paths start at the sandbox's workspace. Every type is safe for concurrent use,
// except that a [GuestStream] has one reader and a [Cmd] runs once.
//
// # Guarantees
//
//  1. A call never reaches a sandbox other than the one addressed, or an older state of it.
//  2. A request that has an effect is never sent twice. [SafeToRetry] reports whether
//     a failed call certainly did not run. Reads are retried.
//  3. A missing exit status is an error or -1, never 0. TimedOut means that the program ran and was killed.
//  4. Output, listings, names and files arrive complete and unmodified, or with
//     [ErrTruncated]. A failed write preserves the existing file, where the image can rename.
//  5. An option takes effect, or the call fails before any effect with an error that matches
//     [errors.ErrUnsupported]. A fork inherits isolation and limits.
//  6. A call returns promptly when its context ends, with an error that matches the context's.
//     A canceled Command and its descendants get SIGTERM, and SIGKILL one second later.
//  7. No goroutine, socket, process, temporary file or sandbox outlives its use.
//     Deletion works under a canceled context.
//  8. No token appears in an error, a log or a sandbox. A caller's text reaches a shell only as data.
//  9. A guest cannot make the client panic, allocate without bound, write outside a
//     download's destination, or install git hooks or git configuration.
package rfb
