package sbx

import "testing"

func TestParseMemoryMiBAcceptsOnlyWholeMiB(t *testing.T) {
	for text, expected := range map[string]int{
		"512": 512, "512m": 512, "512MiB": 512, "2g": 2048, "1.5GB": 1536,
		"": 0, "0": 0, "-1": 0, "0.5": 0, "512k": 0, "512b": 0, "g": 0, "1e3": 0, "9999999999g": 0,
	} {
		if got := parseMemoryMiB(text); got != expected {
			t.Errorf("%q: got %d, expected %d", text, got, expected)
		}
	}
}
