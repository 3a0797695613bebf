// Package wire contains what the NDJSON and ZBRT clients share: the connection
// pool, request pipelining, streams and the JSON codec.
package wire

// MaxLine is the longest NDJSON line that the RFB agent accepts, in bytes.
const MaxLine = 1 << 20

// Bounds on the replies of the stock agent and the controller, which have no limits of their own.
const (
	MaxExecReply = 7 << 20  // package shell requests 2 MiB at a time
	MaxEvalReply = 50 << 20 // 16 MiB of text with every character escaped
)
