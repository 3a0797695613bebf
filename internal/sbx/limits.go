package sbx

import (
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/rfb/rfb"
)

// parseLimits reads --allow-host, --memory and --cpus into req.
func (a *app) parseLimits(req *createRequest) error {
	if a.hasFlag(flagAllowHost) {
		req.Network = &rfb.Network{AllowedHosts: a.values[flagAllowHost]}
	}
	if a.hasFlag(flagMemory) {
		if req.MemoryLimitMiB = parseMemoryMiB(a.getValue(flagMemory)); req.MemoryLimitMiB == 0 {
			return newUsageError("Invalid --memory value: %s (must be a positive whole number of MiB, such as 512, 512m or 2g)", a.getValue(flagMemory))
		}
	}
	if a.hasFlag(flagCPUs) {
		count, err := strconv.ParseInt(a.getValue(flagCPUs), 10, 32)
		if err != nil || count < 1 {
			return newUsageError("Invalid --cpus value: %s (must be a positive integer)", a.getValue(flagCPUs))
		}
		req.CPUCount = int(count)
	}
	return nil
}

var memoryPattern = regexp.MustCompile(`^(\d+(?:\.\d+)?)(?:([mg])(?:i?b)?)?$`)

// parseMemoryMiB returns 0 if text is invalid.
func parseMemoryMiB(text string) int {
	match := memoryPattern.FindStringSubmatch(strings.ToLower(text))
	if match == nil {
		return 0
	}
	size, _ := strconv.ParseFloat(match[1], 64) // an overflow is +Inf
	if match[2] == "g" {
		size *= 1024
	}
	if size > math.MaxInt32 || size != math.Trunc(size) {
		return 0
	}
	return int(size)
}
