// Package sigv4 signs requests to an S3 store with AWS Signature Version 4.
package sigv4

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const algorithm = "AWS4-HMAC-SHA256"

// Credentials give access to a store in one region.
type Credentials struct {
	AccessKey    string
	Secret       string
	SessionToken string
	Region       string
}

// Sign adds a signature to header that covers all of its fields.
// bodyHash is the body's SHA-256 in hex.
func (c Credentials) Sign(method string, target *url.URL, header http.Header, bodyHash string, now time.Time) {
	stamp := now.UTC().Format("20060102T150405Z")
	header.Set("X-Amz-Date", stamp)
	header.Set("X-Amz-Content-Sha256", bodyHash)
	if c.SessionToken != "" {
		header.Set("X-Amz-Security-Token", c.SessionToken)
	}
	lines, names := canonicalizeHeaders(target.Host, header)
	query := strings.ReplaceAll(target.Query().Encode(), "+", "%20")
	digest := sha256.Sum256([]byte(strings.Join([]string{method, target.EscapedPath(), query, lines, names, bodyHash}, "\n")))

	scopeParts := []string{stamp[:8], c.Region, "s3", "aws4_request"}
	key := []byte("AWS4" + c.Secret)
	for _, part := range scopeParts {
		key = computeHMAC(key, part)
	}
	scope := strings.Join(scopeParts, "/")
	signature := computeHMAC(key, strings.Join([]string{algorithm, stamp, scope, hex.EncodeToString(digest[:])}, "\n"))
	header.Set("Authorization", fmt.Sprintf("%s Credential=%s/%s, SignedHeaders=%s, Signature=%x", algorithm, c.AccessKey, scope, names, signature))
}

func canonicalizeHeaders(host string, header http.Header) (lines, names string) {
	values := map[string]string{"host": host}
	for name := range header {
		values[strings.ToLower(name)] = header.Get(name)
	}
	sorted := slices.Sorted(maps.Keys(values))
	for _, name := range sorted {
		lines += name + ":" + values[name] + "\n"
	}
	return lines, strings.Join(sorted, ";")
}

func computeHMAC(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}
