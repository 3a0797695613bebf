package codesandbox

import (
	"cmp"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/rfb/rfb"
)

func TestOptionsDefaultToEnvironment(t *testing.T) {
	for _, test := range []struct {
		opts                  Options
		key, url, expectedURL string
	}{
		{key: "csb_v1_x", expectedURL: "https://api.codesandbox.io"},
		{key: "tgp_x", expectedURL: "https://api.together.ai/csb/sdk"},
		{key: "csb_v1_x", url: " http://a.test/prefix/ ", expectedURL: "http://a.test/prefix"},
		{opts: Options{APIKey: "csb_v1_y"}, key: "tgp_x", expectedURL: "https://api.codesandbox.io"},
		{opts: Options{BaseURL: "http://b.test"}, key: "csb_v1_x", url: "http://a.test", expectedURL: "http://b.test"},
	} {
		t.Setenv(keyEnv, test.key)
		t.Setenv(urlEnv, test.url)
		got, err := resolveOptions(test.opts)
		expected := Options{APIKey: cmp.Or(test.opts.APIKey, test.key), BaseURL: test.expectedURL, IdleTimeout: 15 * time.Minute}
		if err != nil || got != expected {
			t.Errorf("got %s at %s, %v, expected %s at %s", got.APIKey, got.BaseURL, err, expected.APIKey, expected.BaseURL)
		}
	}
}

func TestNewNamesInvalidSetting(t *testing.T) {
	t.Setenv(keyEnv, "")
	t.Setenv(urlEnv, "localhost")
	for expected, opts := range map[string]*Options{
		keyEnv:                   nil,
		urlEnv:                   {APIKey: testKey},
		"Options.APIKey":         {APIKey: testKey + "\r"},
		"IdleTimeout is -1s":     {APIKey: testKey, IdleTimeout: -time.Second},
		"IdleTimeout is 24h0m1s": {APIKey: testKey, IdleTimeout: maxIdleTimeout + time.Second},
	} {
		_, err := New(opts)
		assertError(t, err, expected)
	}
}

func TestFormattingOmitsAPIKey(t *testing.T) {
	opts := Options{APIKey: testKey, BaseURL: "http://a.test"}
	p, err := New(&opts)
	assertNoError(t, err)
	var output strings.Builder
	for _, value := range []any{opts, &opts, p, rfb.Options{Platform: p}} {
		fmt.Fprintf(&output, "%v %+v %#v %s\n", value, value, value, value)
		slog.New(slog.NewJSONHandler(&output, nil)).Info("", "value", value)
	}
	if strings.Contains(output.String(), testKey) {
		t.Errorf("got %s, expected no key", &output)
	}
}
