# shellcheck shell=sh disable=SC2034,SC2154,SC2329
# Runs one command on this script's own terminal or pipes, which a platform
# connects to the client. The call's reply comes first, then the output, with markers:
#
#   rejected                            on stdout, if the reply is an error
#   start PID-TICKS MONITOR_PID OWN_PID on stdout
#   exit END                            on stdout, and on stderr unless that is the terminal; END is as in a job
#
# main TAG NONCE IS_TERMINAL MERGE_OUTPUT LEASE_SECONDS LINGER_SECONDS
#
# _rfb_env contains code that assigns _command ("DIR PROGRAM ARG..."), _env and perhaps _path.
# _rfb_stdin may name a pipe that replaces stdin. The command is then its only
# reader, so writes fail once it has closed it.
eval "$_rfb_env"
unset _rfb_env

main() {
	require_programs grep setsid sleep
	! "$3" || require_programs stty
	[ -r /proc/self/stat ] || require_programs /proc
	eval "set -- $_command"
	enter_workdir "$1"
	change_dir "$1"
	find_program "$2" "${_path-${_rfb_command_path-$PATH}}" || reject_call "$2: $_reason"
}

# print_marker TEXT starts with a byte that never occurs in UTF-8.
print_marker() { printf '\365%s %s;' "$_nonce" "$1"; }

# run_attached takes the arguments of main, and follows its reply.
run_attached() {
	_tag=$1 _nonce=$2 _is_terminal=$3 _merge_output=$4 _lease=$5
	trap : HUP INT QUIT TERM
	if [ "$_call_status" = 0 ]; then run_command; else print_marker rejected; fi
	[ "$6" = 0 ] || exec sleep "$6"
}

run_command() {
	# A terminal that belongs to root could not be reopened as /dev/stderr.
	if "$_is_terminal" && [ ! -w /dev/stdout ]; then exec 1<>/dev/tty; fi
	exec 5>&1 6>&2 7>&2 2>/dev/null
	if "$_is_terminal" || "$_merge_output"; then exec 6>&1; fi
	_report=$(
		trap : HUP INT QUIT TERM
		(wait_for_command) # bash prints no notices in a command substitution itself
	)
	_end=${_report##*status=} _monitor=${_report%%;*}
	case $_report in
	'') return ;;
	*\;status=*) ;;
	*status=*) [ "$_end" -le 128 ] || _end=signal-$((_end - 128)) ;;
	*\;) _end=signal-2 ;;
	*) return ;;
	esac
	kill -USR1 "$_monitor"
	if "$_is_terminal"; then stty -isig -ixon -echo; fi # input could discard, block or split the marker
	print_marker "exit $_end"
	"$_is_terminal" || print_marker "exit $_end" >&7
}

# wait_for_command prints "MONITOR_PID;", any notice of a signal, and "status=NUMBER".
# No shell prints a notice for SIGINT. But bash, if it received one too, ends
# without a status exactly if the command was killed by it.
wait_for_command() {
	exec 2>&1 7>&-
	trap : HUP QUIT TERM
	# shellcheck disable=SC3040 # bash omits the notices in POSIX mode
	if [ -n "$BASH_VERSION" ]; then set +o posix; else trap '_is_interrupted=true' INT; fi
	_is_interrupted=false
	(eval "exec_command $_command")
	_end=$?
	[ "$_is_interrupted.$_end" = true.130 ] || echo "status=$_end"
}

# exec_command DIR PROGRAM ARG... runs in the foreground, since "&" would leave SIGINT ignored.
exec_command() {
	exec 2>/dev/null
	enter_workdir "$1"
	change_dir "$1"
	shift
	[ -z "$_rfb_stdin" ] || exec <"$_rfb_stdin"
	read_process_stat self || exit
	_monitor=$(
		monitor_lease "$_process" &
		echo $!
	)
	printf '%s;' "$_monitor"
	tag_descendants "$_tag"
	if "$_is_terminal"; then
		[ "${TERM:-dumb}" != dumb ] || export TERM=xterm-256color
	else
		find_program setsid "$PATH" && set -- "$_found" -- "$@"
	fi
	PATH=${_rfb_command_path-$PATH}
	unset LC_ALL OLDPWD _rfb_command_path _rfb_stdin
	[ -z "$_locale" ] || export LC_ALL="$_locale"
	print_marker "start $_process $_monitor $$" >&5
	eval "$_env"
	exec "$@" >&5 2>&6 5>&- 6>&-
}

# monitor_lease PID-TICKS kills the command unless SIGUSR1 arrives within each lease.
monitor_lease() {
	exec </dev/null >/dev/null 5>&- 6>&- # a redirected function would keep copies
	trap '' HUP TERM
	trap '_is_renewed=true' USR1
	while _is_renewed=false && is_running "$1"; do
		sleep "$_lease" &
		if ! "$_is_renewed" && wait $!; then
			! is_running "$1" || kill_tree "${1%-*}" "$_tag"
			return
		fi
		kill -KILL $!
		wait
	done
}
