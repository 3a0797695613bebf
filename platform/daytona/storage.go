package daytona

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/rfb/rfb/internal/dockerfile"
	"github.com/rfb/rfb/internal/driver"
	"github.com/rfb/rfb/internal/rest"
	"github.com/rfb/rfb/internal/sigv4"
)

// existsCheckMinBytes is the archive size from which an existence check is cheaper than an upload.
const existsCheckMinBytes = 1 << 20

var awsHost = regexp.MustCompile(`(?:^|\.)s3\.(?:dualstack\.)?([^.]+)\.amazonaws\.com$`)

// A store is the S3 bucket that contains build contexts. It never sees the API key.
type store struct {
	sigv4.Credentials
	StorageURL     string
	OrganizationID string
	Bucket         string

	client *rest.Client
}

// uploadContext returns the hashes by which a build names the files.
func (c *client) uploadContext(ctx context.Context, files dockerfile.Files) ([]string, error) {
	if len(files) == 0 {
		return nil, nil
	}
	archive, err := files.Tar()
	if err != nil {
		return nil, err
	}
	s, err := c.openStore(ctx)
	if err != nil {
		return nil, err
	}
	hash := archive.SHA256[:32] // as long as the MD5 that Daytona's SDK uses
	if archive.Size < existsCheckMinBytes || !s.hasArchive(ctx, hash) {
		err = s.put(ctx, hash, archive)
	}
	return []string{hash}, err
}

func (c *client) openStore(ctx context.Context) (*store, error) {
	s := new(store)
	if err := c.call(ctx, http.MethodGet, "/object-storage/push-access", s); err != nil {
		return nil, err
	}
	base, err := rest.ParseBaseURL(s.StorageURL)
	if err != nil {
		return nil, driver.NewDecodeError("the API returned an invalid storage address: %v", err)
	}
	s.Region = cmp.Or(s.Region, parseRegion(base.Hostname()))
	s.client = &rest.Client{
		BaseURL:   base.String() + "/" + url.PathEscape(cmp.Or(s.Bucket, "daytona-volume-builds")),
		Transport: c.api.Transport, Timeout: requestTimeout, Secrets: []string{s.Secret, s.SessionToken},
	}
	return s, nil
}

// parseRegion derives the region from host, for servers that omit it.
func parseRegion(host string) string {
	if match := awsHost.FindStringSubmatch(host); match != nil {
		return match[1]
	}
	return "us-east-1"
}

// hasArchive returns false on any error, since a repeated upload is idempotent.
func (s *store) hasArchive(ctx context.Context, hash string) bool {
	query := url.Values{"list-type": {"2"}, "max-keys": {"1"}, "prefix": {s.OrganizationID + "/" + hash + "/"}}
	req := rest.Request{Method: http.MethodGet, Path: "/?" + query.Encode()}
	if s.sign(&req, fmt.Sprintf("%x", sha256.Sum256(nil))) != nil {
		return false
	}
	listing, _, err := s.client.Bytes(ctx, req)
	return err == nil && bytes.Contains(listing, []byte("<Contents>"))
}

func (s *store) put(ctx context.Context, hash string, archive *dockerfile.Archive) error {
	body := archive.Open()
	defer body.Close()
	path := "/" + url.PathEscape(s.OrganizationID) + "/" + hash + "/context.tar"
	req := rest.Request{Method: http.MethodPut, Path: path, Body: body, Length: archive.Size}
	err := s.sign(&req, archive.SHA256)
	if err == nil {
		_, err = s.client.Upload(ctx, req)
	}
	return err
}

func (s *store) sign(req *rest.Request, bodyHash string) error {
	target, err := url.Parse(s.client.BaseURL + req.Path)
	if err == nil {
		req.Header = http.Header{}
		s.Sign(req.Method, target, req.Header, bodyHash, time.Now())
	}
	return err
}
