// Package conformance tests the public API. One list of behaviors runs on every
// platform and guest, fake or real; other files inject faults and check for leaks.
package conformance
