package websocket

import (
	"context"
	"crypto/rand"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
)

var httpSchemes = map[string]string{"ws": "http", "wss": "https"}

// Dial opens a connection to a ws or wss address, adding header to its request. ctx bounds only the handshake.
// Errors omit the address, which may contain a token.
func Dial(ctx context.Context, transport http.RoundTripper, address *url.URL, header http.Header) (*Conn, error) {
	target := *address
	if target.Scheme = httpSchemes[address.Scheme]; target.Scheme == "" {
		return nil, fmt.Errorf("websocket: scheme is %q, expected ws or wss", address.Scheme)
	}
	var nonce [16]byte
	rand.Read(nonce[:])
	key := base64.StdEncoding.EncodeToString(nonce[:])
	req := &http.Request{Method: http.MethodGet, URL: &target, Header: http.Header{
		"Connection":            {"Upgrade"},
		"Upgrade":               {"websocket"},
		"Sec-Websocket-Version": {"13"},
		"Sec-Websocket-Key":     {key},
	}}
	maps.Copy(req.Header, header)
	resp, err := transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("websocket: %w", err)
	}
	stream, upgraded := resp.Body.(io.ReadWriteCloser)
	switch {
	case resp.StatusCode != http.StatusSwitchingProtocols || !upgraded:
		err = fmt.Errorf("websocket: upgrade returned HTTP %d, expected 101", resp.StatusCode)
	case resp.Header.Get("Sec-WebSocket-Accept") != computeAcceptKey(key):
		err = errors.New("websocket: invalid accept key in the upgrade response")
	default:
		return newConn(stream, stream, true), nil
	}
	resp.Body.Close()
	return nil, err
}

// Accept upgrades a request, or answers it with an error.
func Accept(w http.ResponseWriter, r *http.Request) (*Conn, error) {
	key := r.Header.Get("Sec-WebSocket-Key")
	if key == "" || !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		http.Error(w, "expected a WebSocket upgrade", http.StatusUpgradeRequired)
		return nil, fmt.Errorf("websocket: not an upgrade request: Upgrade header is %q", r.Header.Get("Upgrade"))
	}
	w.Header().Set("Connection", "Upgrade")
	w.Header().Set("Upgrade", "websocket")
	w.Header().Set("Sec-WebSocket-Accept", computeAcceptKey(key))
	w.WriteHeader(http.StatusSwitchingProtocols)
	stream, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, fmt.Errorf("websocket: %w", err)
	}
	return newConn(buffered, stream, false), nil
}

// computeAcceptKey returns the Sec-WebSocket-Accept value for key (RFC 6455, section 4.2.2).
func computeAcceptKey(key string) string {
	sum := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	return base64.StdEncoding.EncodeToString(sum[:])
}
