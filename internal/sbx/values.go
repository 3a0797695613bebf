package sbx

import (
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var envNamePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// parseEnv reads the --env entries. A name alone takes its value from sbx's
// environment, which keeps the value out of argument lists. The errors omit values, which may be secrets.
func parseEnv(entries []string) (map[string]string, error) {
	env := map[string]string{}
	for i, entry := range entries {
		name, value, found := strings.Cut(entry, "=")
		valid := envNamePattern.MatchString(name)
		isBase64Value := !valid && strings.Trim(value, "=") == ""
		switch {
		case !found && valid:
			if value, found = os.LookupEnv(name); !found {
				return nil, newUsageError("Invalid --env entry number %d (expected KEY=VALUE): it has no value, and sbx's environment has no variable of that name", i+1)
			}
		case !found || name == "" || isBase64Value:
			return nil, newUsageError("Invalid --env entry number %d (expected KEY=VALUE)", i+1)
		case !valid:
			return nil, newUsageError("Invalid environment variable name: %s", name)
		}
		env[name] = value
	}
	return env, nil
}

// parseDuration reads a number of units, from 0 to a century. It rounds up, so
// that a tiny timeout does not become zero.
func parseDuration(text string, unit time.Duration) (time.Duration, bool) {
	const maxDuration = 100 * 365 * 24 * time.Hour
	number, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	length := number * float64(unit)
	if err != nil || !(length >= 0 && length <= float64(maxDuration)) {
		return 0, false
	}
	if length > 0 {
		length = max(length, float64(time.Millisecond))
	}
	return time.Duration(math.Round(length)), true
}
