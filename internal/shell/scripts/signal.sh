# shellcheck shell=sh disable=SC2154
# main TARGET NUMBER signals one process. TARGET is its PID-TICKS, or the ID of its job.
main() {
	_job=$_tmp/.rfb-job2-$1 _value=$1
	has_marker group
	if is_running "$_value"; then
		kill -"$2" "${_value%-*}" && return
		! is_running "$_value" || return
	fi
	echo ':exited'
}
