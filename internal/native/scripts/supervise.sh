# shellcheck shell=sh disable=SC2016,SC2086,SC2154
# Runs one command with its output in pipes, from which the client requests one
# segment at a time. docs/protocol.md has the messages.
#
# Requires package shell's libraries, the process library also as text in _library,
# and the variables that supervisor.go sets. Only live stdin uses a directory, _job.
#
# Descriptors: 3 is the guest's stderr; 4 and 5 read the command's stdout and
# stderr, and 8 and 9 write them; 6 reads control lines, and 7 writes them.
# Subshells close them with exec, since a function's redirection keeps a copy open.

# send_message retries, because under BusyBox a child's exit interrupts a write to a full pipe.
send_message() {
	for _attempt in 1 2 3 4 5 6 7 8; do printf '\036%s%s\n' "$_token" "$1" && return; done
}

reject_command() {
	send_message "invalid-$1 $2"
	exit 0
}

enter_dir() {
	[ -e "$1" ] || reject_command dir 'No such file or directory'
	[ -d "$1" ] || reject_command dir 'Not a directory'
	cd -P "$1" || reject_command dir 'Permission denied'
}

# create_stdin_dir prefers the temporary directory to the workspace, as write.sh does.
create_stdin_dir() {
	for _job in "${TMPDIR:-/tmp}/$_stdin_dir" "$_stdin_dir"; do
		case $_job in /*) ;; *) _job=$_workspace/$_job ;; esac
		mkdir -m 700 "$_job" || continue
		read_process_stat self && set_marker owner "$_process" && mkfifo "$_job/pipe-feed" && return
		rm -rf "$_job"
	done
	reject_command stdin 'cannot create files in the temporary directory or the workspace'
}

# supervise PROGRAM ARG...
supervise() {
	exec 3>&2 2>/dev/null
	_workspace=$PWD _job='' _feeder=''
	# shellcheck disable=SC3040 # in POSIX mode bash omits the report of SIGTERM
	[ -z "$BASH_VERSION" ] || set +o posix
	if "$_control_on_stdin"; then exec 6<&0; else open_pipe 6; fi
	[ -z "$_stdin" ] || exec <"$_stdin"
	[ "${_stdin:-/dev/null}" = /dev/null ] || rm -f -- "$_stdin"
	[ -z "$_dir" ] || enter_dir "$_dir"
	find_program "$1" "$_search_path" || reject_command program "$_reason"
	[ -z "$_stdin_dir" ] || { create_stdin_dir && start_feeder; }
	open_pipe 4
	open_pipe 5
	exec 7>/proc/self/fd/6 8>/proc/self/fd/4 9>"/proc/self/fd/$((3 + _stream_count))"

	# The command shares our process group, and may signal all of it.
	trap '' HUP INT QUIT TERM USR1 USR2
	{ exec </dev/null 7>&- 8>&- 9>&- && serve_control; } &
	trap : HUP INT QUIT TERM USR1 USR2
	exec 4<&- 5<&- 6<&-

	# The shell reports death by a signal on stderr, and "exit 137" silently. The
	# command runs in the foreground, since "&" would leave SIGINT ignored.
	{
		(exec_command "$@")
		_exit_status=$?
	} 2>&7
	trap '' HUP INT QUIT TERM USR1 USR2
	exec 8>&- 9>&-
	[ -z "$_feeder" ] || { set_marker over 0; stop_feeder; }
	echo "exit $_exit_status" >&7
	wait
	# The second operand repeats the removal, in case a late write created a file during the first.
	[ -z "$_job" ] || rm -rf "$_job" "$_job"
	exit 0
}

exec_command() {
	tag_descendants "$_tag"
	[ -z "$_feeder" ] || open_live_stdin
	read_process_stat self
	send_message "start $$ $_process"
	send_message "start $$ $_process" >&3
	eval "$_env"
	exec "$@" >&8 2>&9 3>&- 7>&- 8>&- 9>&-
}

# serve_control runs until the command has exited and its output is complete. If
# the client or the supervisor disappears, it returns, which triggers the watchdog.
serve_control() {
	export LC_ALL=C
	_is_copying=false _exited=false _signaled=false _killed=false _open_count=$_stream_count _copier1='' _copier2='' _watchdog='' _bulk_option=''
	! "$_control_on_stdin" || _open_count=$((_open_count + 1))
	"$_base64" || start_copying "$_read_count1" "$_read_count2"
	while read -r _verb _first _second _third <&6; do
		case $_verb in
		begin) "$_exited" || { start_copying 1 1 && start_watchdog && find_bulk_option; } ;;
		pull) start_segment "$_first" "$_second" "$_third" ;;
		flush) write_filler "$_first" "$_second" & ;;
		kill) "$_exited" || "$_killed" || { _killed=true && { kill_command & }; } ;;
		exit)
			_exited=true
			[ "$_first" = 0 ] || _omits_stderr=false
			send_message "exit $_first $_signaled $_killed"
			start_copying "$_exit_read_count" "$_exit_read_count"
			;;
		eof) eval "_copier$_first=" && _open_count=$((_open_count - 1)) ;;
		finish) _open_count=$((_open_count - 1)) ;;
		detach) detach_output ;;
		*) _signaled=true ;;
		esac
		if "$_exited" && [ "$_open_count" = 0 ]; then
			[ -z "$_watchdog" ] || echo >&7
			exec 4<&- 5<&-
			wait
			return
		fi
	done
}

kill_command() {
	exec 7>&-
	[ -z "$_job" ] || set_marker stop signal
	kill_tree '' "$_tag"
}

# start_watchdog covers a lost connection, after which the guest kills only the
# process group, or only its leader. A command that exits quickly does without.
start_watchdog() {
	open_pipe 8
	exec 7>/proc/self/fd/8
	_job=$_job _rfb="$_library
read -r _line || { kill_tree '' $_tag; [ -z \"\$_job\" ] || rm -rf \"\$_job\"; }" setsid sh -c 'eval "$_rfb"' <&8 >/dev/null 3>&- 4<&- 5<&- 6<&- 7>&- 8<&- &
	_watchdog=$!
	exec 8<&-
}

# find_bulk_option selects what makes long segments faster, if the image supports it.
find_bulk_option() {
	if "$_base64"; then
		base64 -w0 && _bulk_option=-w0
	else
		dd iflag=fullblock && _bulk_option=iflag=fullblock
	fi </dev/null >/dev/null
}

# start_copying STDOUT_READ_COUNT STDERR_READ_COUNT starts the first segments, once.
start_copying() {
	"$_is_copying" && return
	_is_copying=true
	start_segment 1 "$1"
	[ "$_stream_count" = 1 ] || start_segment 2 "$2"
}

# start_segment STREAM READ_COUNT [IS_BULK]
start_segment() {
	_option=
	[ "$3" != true ] || _option=$_bulk_option
	{ exec <&$((3 + $1)) >&$((2 * $1 - 1)) 3>&- 4<&- 5<&- 7>&- && copy_segment "$1" "$2"; } &
	eval "_copier$1=\$!"
}

# copy_segment STREAM READ_COUNT copies that many reads from stdin, or with 0 all
# of it. Each segment has its own base64, which withholds data until its EOF.
copy_segment() {
	if [ "$2" = 0 ] && [ "$1" = 2 ] && "$_omits_stderr" && ! read -r _line; then
		_report='0+0' # read drops NUL bytes, but finds the EOF without another program
	elif [ "$2" = 0 ]; then
		tag_descendants "$_copier_tag"
		_report='0+0' && base64
	elif "$_base64"; then
		{ _report=$({ exec_copier dd bs="$_block_size" count="$2" 2>&4 | exec_copier base64 $_option >&3; } 4>&1); } 3>&1
	else
		{ _report=$(exec_copier dd bs="$_block_size" count="$2" $_option 2>&1 >&3); } 3>&1
	fi || _report=
	# dd reports "FULL+PARTIAL records in", perhaps after a warning.
	_full=${_report%%+*} _partial=${_report#*+}
	case $_report in
	*+*) [ $((${_full##*[!0-9]} + ${_partial%%[!0-9]*})) -lt $(($2 > 0 ? $2 : 1)) ] && _end=eof || _end='more' ;;
	*) _end=failed ;;
	esac
	send_message "$_end"
	[ "$_end" != eof ] || echo "eof $1" >/proc/self/fd/6
}

exec_copier() {
	tag_descendants "$_copier_tag"
	exec "$@"
}

# write_filler STREAM TEXT writes markers, which the client removes. They exceed
# the buffer of base64 or dd, and so push out the data before them.
write_filler() {
	exec >"/proc/self/fd/$((3 + $1))" 3>&- 4<&- 5<&- 7>&-
	_count=2048
	while [ $((_count -= 1)) -ge 0 ]; do printf '\037%s%s\n' "$_token" "$2"; done
}

# detach_output hands the pipes to a reader that discards their data, so that a
# background child that still has them open does not die of SIGPIPE.
detach_output() {
	for _copier in $_copier1 $_copier2; do
		while kill -0 "$_copier"; do
			find_tree '' "$_copier_tag"
			for _pid in $_pids; do # the subshells exit by themselves, after reaping
				[ "$_pid" = "$_copier1" ] || [ "$_pid" = "$_copier2" ] || kill -KILL "$_pid"
			done
		done
	done
	for _descriptor in 4 5; do
		(cat <&$_descriptor >/dev/null 3>&- 4<&- 5<&- 6<&- 7>&- &)
	done
	_open_count=0
}
