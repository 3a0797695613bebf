// Package blackbox has only tests and benchmarks. They build the sbx binary and
// run it against local sandboxes and a loopback fake of each other platform, whose commands are real processes.
package blackbox
