package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/rfb/rfb"
)

// serverVariable makes a copy of this program the prepared server, which so
// shares neither the client's scheduler nor its heap nor its profile.
const serverVariable = "RFB_BENCH_SERVER"

// A child is a process that speaks JSON lines and exits when its stdin closes.
type child struct {
	cmd     *exec.Cmd
	input   io.WriteCloser
	replies *json.Decoder
}

func startChild(cmd *exec.Cmd) (*child, error) {
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = os.Stderr
	return &child{cmd: cmd, input: input, replies: json.NewDecoder(output)}, cmd.Start()
}

func (c *child) sendRequest(request, reply any) error {
	if err := json.NewEncoder(c.input).Encode(request); err != nil {
		return err
	}
	return c.replies.Decode(reply)
}

func (c *child) stop() {
	c.input.Close()
	c.cmd.Wait()
}

// startPrepared starts the prepared server, and returns where each protocol listens.
func startPrepared() (c *child, servers map[rfb.Transport]endpoints, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), serverVariable+"=1")
	if c, err = startChild(cmd); err != nil {
		return nil, nil, err
	}
	if err := c.replies.Decode(&servers); err != nil {
		c.stop()
		return nil, nil, fmt.Errorf("starting the prepared server: %w", err)
	}
	return c, servers, nil
}

// reportAddresses sends the servers' addresses to the parent, and blocks until stdin closes.
func reportAddresses(servers map[rfb.Transport]endpoints) error {
	if err := json.NewEncoder(os.Stdout).Encode(servers); err != nil {
		return err
	}
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}
