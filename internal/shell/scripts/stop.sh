# shellcheck shell=sh disable=SC2154
# main ID MODE kills a job. MODE is one of:
#
#   signal   stop a command, unless its output is final
#   timeout  the same, unless it has exited
#   all      also kill what a finished job left running, and wait for its exit status
#   remove   like signal, then remove its files
main() {
	require_programs grep mv rm sleep
	select_job "$1"
	case $2 in
	signal) has_marker exit || kill_job signal ;;
	timeout) has_marker over || kill_job timeout ;;
	all)
		[ -d "$_job" ] || { echo ":job unknown" && return; }
		kill_job signal || return
		until read_job_state; [ "$_state" != running ] || [ $((sleep_count += 1)) -gt 200 ]; do sleep 0.03; done
		;;
	remove) remove_job "$1" ;;
	esac
}

# kill_job REASON
kill_job() {
	has_marker exit || set_marker stop "$1" 2>/dev/null
	leader='' tag=''
	has_marker tag && tag=$_value
	if has_marker group; then
		leader=$_value
		# The PID of a command that exited long ago may have been reused.
		is_running "$leader" || { ! has_marker exit && has_marker owner && is_running "$_value"; } || leader=
	fi
	[ -z "$leader$tag" ] || kill_tree "${leader%-*}" "$tag" && return
	echo "processes $_pids are still running after SIGKILL" >&2
	return 1
}

# remove_job ID
remove_job() {
	status=0
	has_marker exit || kill_job signal || status=$?
	# After the rename, neither a starting job nor a concurrent stop can create a marker.
	mv "$_job" "$_job-gone" 2>/dev/null
	rm -rf "$_job-gone" "$_tmp/.rfb-$1" "$_tmp/.rfb-$1-command"
	sweep_abandoned
	return "$status"
}
