// Package pid1 is process 1 of a local sandbox, and its control protocol.
//
// The host re-executes the user's program in new namespaces, where this package's
// init function takes over. Go initializes it before package os, and so before the
// user's packages, only while it imports nothing above package syscall.
//
// The server is one event loop on one thread, because capabilities belong to a
// thread, and because a sandbox at its process limit cannot create another.
package pid1
