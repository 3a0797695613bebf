package shell

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// reservedName matches the variables that some shell computes, validates or makes read-only.
	reservedName = regexp.MustCompile(`^(_|_rfb.*|BASH.*|COMP_WORDBREAKS|DIRSTACK|EPOCH.*|E?UID|FUNCNAME|GROUPS|HISTCMD|LINENO|OPTIND|PIPESTATUS|PPID|S?RANDOM|SECONDS|SHELLOPTS|SHLVL)$`)
)

// FormatEnv returns shell code that adds env to the environment of a later
// `exec "$@"`. The values appear in no argument list, unless a shell cannot
// export their name and env(1) has no -S option.
func FormatEnv(env map[string]string) string {
	var exports, reserved, carriers, unsets, expansions []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		assignment := QuoteBytes(name + "=" + env[name])
		if variableName.MatchString(name) && !reservedName.MatchString(name) {
			exports = append(exports, assignment)
			continue
		}
		carrier := fmt.Sprint("_rfb_", len(reserved))
		reserved, carriers = append(reserved, assignment), append(carriers, carrier+"="+assignment)
		unsets, expansions = append(unsets, "-u "+carrier), append(expansions, "${"+carrier+"}")
	}
	var code string
	if len(reserved) > 0 {
		code = fmt.Sprintf(`if env -S true 2>/dev/null; then export %s; set -- -S '%s -- %s' "$@"; else set -- -- %s "$@"; fi; set -- "$(command -v env)" "$@"; `,
			strings.Join(carriers, " "), strings.Join(unsets, " "), strings.Join(expansions, " "), strings.Join(reserved, " "))
	}
	if len(exports) > 0 {
		code += "export " + strings.Join(exports, " ")
	}
	return code
}
