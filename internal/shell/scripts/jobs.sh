# shellcheck shell=sh disable=SC2154
# Prints "TIME .rfb-jobFORMAT-ID/owner.PID-TICKS" for each background job.
check_arguments() { require_programs stat xargs; }

produce_output() {
	cd "$_tmp" || return 0
	for owner in .rfb-job[12]-*/owner.*; do
		[ ! -e "$owner" ] || [ -e "${owner%/*}/lease" ] || printf '%s\0' "$owner"
	done | xargs -0r stat -c '%Y %n' || true
} 2>/dev/null
