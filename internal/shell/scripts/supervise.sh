# shellcheck shell=sh disable=SC2034,SC2154,SC2329
# Runs one job, as the leader of a session. Its children are the command, one
# copier for each stream (copy.sh), a monitor (monitor.sh) and, for live stdin,
# a feeder (feed.sh). Each process reaps its own children, because PID 1 may not.
#
# supervise JOB CALLER_PID LOCALE TAG MERGE_OUTPUT TIMEOUT LEASE HOLD MAX_HELD_CALLS
#
# Durations are in centiseconds, and 0 is none.
supervise() {
	_job=$1 _caller=$2 _locale=$3 _tag=$4 _merge_output=$5 _timeout=$6 _lease=$7 _hold=$8 _max_held_calls=$9
	# shellcheck source=/dev/null
	[ ! -e "$_job/command" ] || { . "$_job/command" && true >"$_job/command"; }
	_command=$_rfb_command _env=$_rfb_env
	unset _rfb _rfb_command _rfb_env _rfb_path
	has_marker owner && _owner=$_value && set_marker tag "$_tag" || exit
	exec </dev/null >/dev/null 2>&1
	trap : HUP TERM

	_feeder='' _copiers=''
	[ ! -p "$_job/pipe-feed" ] || start_feeder
	start_copier out
	exec 5>&6
	"$_merge_output" || start_copier err
	{
		exec </dev/null 5>&- 6>&-
		monitor_job
	} &

	# A shell reports death by a signal on stderr, and "exit 137" silently. The
	# report overwrites an allocated block, so a full disk does not lose it.
	# shellcheck disable=SC3040 # bash omits the report in POSIX mode
	[ -z "$BASH_VERSION" ] || set +o posix
	echo >"$_job/notice"
	{
		(eval "exec_command $_command")
		_end=$?
	} 2<>"$_job/notice"
	exec 5>&- 6>&-
	read -r _notice <"$_job/notice"
	if [ "$_end" -gt 128 ] && [ -n "$_notice" ]; then _end=signal-$((_end - 128)); fi
	[ ! -e "$_job/stop.timeout" ] || _end='timeout'
	set_marker over "$_end"
	[ -z "$_feeder" ] || stop_feeder
	kill -WINCH 0

	for _copier in $_copiers; do
		wait_for_child "${_copier#*:}" || has_marker exit || set_marker lost "${_copier%:*}"
	done
	trap '' ALRM HUP TERM
	kill -ALRM 0
	wait
	# A rename needs no free inode.
	set_marker exit "$_end" || mv "$_job/notice" "$_job/exit.$_end"
	exit 0
}

# start_copier STREAM leaves the writing end of its pipe on descriptor 6. Opening
# both ends here cannot block, whatever happens to the directory.
start_copier() {
	# shellcheck disable=SC2094
	exec 3<>"$_job/pipe-$1" 4<"$_job/pipe-$1" 6>"$_job/pipe-$1" 3>&-
	{
		exec <&4 4<&- 5>&- 6>&-
		copy_output "$1"
	} &
	_copiers="$_copiers $1:$!"
	exec 4<&-
}

# exec_command DIR PROGRAM ARG... runs in the foreground, since "&" would leave SIGINT ignored.
exec_command() {
	shift
	exec 2>/dev/null
	[ ! -e "$_job/in" ] || exec <"$_job/in"
	[ -z "$_feeder" ] || open_live_stdin
	tag_descendants "$_tag"
	read_process_stat self || exit
	set_marker group "$_process" && ! has_marker stop && [ -d "$_job" ] || kill -KILL "${_process%-*}"
	find_program setsid "$PATH" || _found=setsid
	set -- "$_found" -- "$@"
	PATH=${_rfb_command_path-$PATH}
	unset LC_ALL OLDPWD _rfb_command_path
	[ -z "$_locale" ] || export LC_ALL="$_locale"
	eval "$_env"
	exec "$@" >&5 2>&6 5>&- 6>&-
}

supervise "$@"
