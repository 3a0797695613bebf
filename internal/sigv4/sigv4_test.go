package sigv4_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb/internal/fake/daytonatest"
	"github.com/rfb/rfb/internal/sigv4"
)

func TestSignMatchesRecordedAWSSignatures(t *testing.T) {
	credentials := sigv4.Credentials{AccessKey: "FAKEACCESS", Secret: "fake-secret", SessionToken: "fake-token", Region: "us-east-1"}
	signedAt := time.Date(2027, 1, 2, 18, 36, 58, 0, time.FixedZone("east", 2*3600))
	recordings := daytonatest.LoadRecordings(t)
	for step := 2; step <= 5; step++ {
		recorded := recordings[fmt.Sprint("snapshot-create-dockerfile/", step)]
		target, err := url.Parse("http://" + recorded.Request.Headers["host"] + recorded.Path)
		if err != nil {
			t.Fatal(err)
		}
		header := http.Header{}
		for name, value := range recorded.Request.Headers {
			if !strings.Contains("host authorization x-amz-date x-amz-content-sha256 x-amz-security-token", name) {
				header.Set(name, value)
			}
		}
		credentials.Sign(recorded.Method, target, header, fmt.Sprintf("%x", sha256.Sum256(recorded.Request.GetBody())), signedAt)
		if got, expected := header.Get("Authorization"), recorded.Request.Headers["authorization"]; got != expected {
			t.Errorf("%s:\n got %s\nexpected %s", recorded.Name, got, expected)
		}
	}
}
