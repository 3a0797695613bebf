package daytonatest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/rfb/rfb/internal/sigv4"
)

const (
	organization = "org1"
	bucket       = "builds"
)

var (
	credentials   = sigv4.Credentials{AccessKey: "FAKEACCESS", Secret: "fake-secret", SessionToken: "fake-token", Region: "eu-west-1"}
	signedHeaders = regexp.MustCompile(`SignedHeaders=([^,]*)`)
)

func (s *Server) getPushAccess(*http.Request) any {
	return map[string]string{
		"accessKey": credentials.AccessKey, "secret": credentials.Secret, "sessionToken": credentials.SessionToken,
		"region": credentials.Region, "storageUrl": s.Store.URL, "organizationId": organization, "bucket": bucket,
	}
}

func (s *Server) serveStorage() {
	s.Store.SetAuthorizer(checkSignature)
	s.Store.Mux.HandleFunc("GET /"+bucket+"/{$}", func(w http.ResponseWriter, r *http.Request) {
		if err := checkSignature(r, nil); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		contents := ""
		for _, path := range s.Store.ListPaths() {
			if key := strings.TrimPrefix(path, "/"+bucket+"/"); strings.HasPrefix(key, r.URL.Query().Get("prefix")) {
				contents = "<Contents><Key>" + key + "</Key></Contents>"
			}
		}
		fmt.Fprintf(w, "<ListBucketResult>%s</ListBucketResult>", contents)
	})
}

// checkSignature signs the request again, as it arrived.
func checkSignature(r *http.Request, body []byte) error {
	names := signedHeaders.FindStringSubmatch(r.Header.Get("Authorization"))
	signedAt, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if names == nil || err != nil || r.Header.Get("X-Amz-Security-Token") != credentials.SessionToken {
		return errors.New("<Error><Code>AccessDenied</Code></Error>")
	}
	header := http.Header{}
	for name := range strings.SplitSeq(names[1], ";") {
		if name != "host" {
			header.Set(name, r.Header.Get(name))
		}
	}
	target := *r.URL
	target.Host = r.Host
	credentials.Sign(r.Method, &target, header, fmt.Sprintf("%x", sha256.Sum256(body)), signedAt)
	if header.Get("Authorization") != r.Header.Get("Authorization") {
		return errors.New("<Error><Code>SignatureDoesNotMatch</Code></Error>")
	}
	return nil
}
