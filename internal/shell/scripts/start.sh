# shellcheck shell=sh disable=SC2154
# Starts a job's supervisor as a child of this call, which reaps it and reports.
#
# main ID CAPACITY SETTINGS STAGED_COMMAND_SIZE STAGED_STDIN_SIZE BASE64...
#
# A CAPACITY of 0 starts a background job, which has no lease. A STAGED_STDIN_SIZE
# of "live" keeps stdin open for write.sh.
# SETTINGS contains the arguments of supervise.sh from TAG on, and _supervisor its
# text. Three variables, from the environment or the staged command, hold shell
# code: _rfb_command ("DIR PROGRAM ARG..."), _rfb_path and _rfb_env.
main() {
	require_programs base64 cat dd env grep head mkdir mkfifo mv rm setsid sleep stat
	[ -r /proc/self/stat ] || require_programs /proc
	create_tmp_dir
	_id=$1 _capacity=$2 _settings=$3 _job=$_tmp/.rfb-job2-$1
	shift 3
	# shellcheck source=/dev/null
	[ "$1" = 0 ] || { check_staged_size "$_id-command" "$1" && . "$_tmp/.rfb-$_id-command"; }
	case $2 in 0 | live) ;; *) check_staged_size "$_id" "$2" ;; esac
	_search_path=${_rfb_command_path-$PATH} # a Runner that extends PATH for these scripts exports the original
	eval "check_command ${_rfb_path:-\"\$_search_path\"} $_rfb_command"

	mkdir -m 700 "$_job" || exit 66
	if ! create_job_files "$@"; then
		rm -rf "$_job"
		exit 66
	fi
	export _rfb="$_supervisor" PATH
	set -- setsid
	! needs_signal_reset || set -- env --default-signal=INT,QUIT setsid
	# shellcheck disable=SC2016,SC2086
	exec "$@" sh -c 'eval "$_rfb"' rfb "$_job" $$ "$_locale" $_settings
}

# check_staged_size NAME SIZE
check_staged_size() {
	[ "$(stat -c %s "$_tmp/.rfb-$1")" = "$2" ] || reject_call "the staged input is incomplete, expected $2 bytes"
}

# check_command SEARCH_PATH DIR PROGRAM enters DIR and rejects a program that
# cannot start, which would later look like exit code 126 or 127.
check_command() {
	enter_workdir "$2"
	change_dir "$2"
	find_program "$3" "$1" || reject_call "$3: $_reason"
}

# create_job_files STAGED_COMMAND_SIZE STAGED_STDIN_SIZE BASE64...
create_job_files() {
	[ "$_capacity" = 0 ] || true >"$_job/lease" || return
	read_process_stat self && set_marker owner "$_process" || return
	case $2 in
	live) mkfifo "$_job/pipe-out" "$_job/pipe-err" "$_job/pipe-feed" && set -- "$1" 0 ;;
	*) mkfifo "$_job/pipe-out" "$_job/pipe-err" ;;
	esac || return
	[ "$1" = 0 ] || mv "$_tmp/.rfb-$_id-command" "$_job/command" || return
	[ "$2" = 0 ] || mv "$_tmp/.rfb-$_id" "$_job/in" || return
	shift 2
	[ $# = 0 ] || decode_base64 "$@" >>"$_job/in"
}

# finish_call ID CAPACITY reports. If polls have been reading the output, it sends only the end.
finish_call() {
	select_job "$1"
	read_job_state
	_out_cursor=0 _err_cursor=0
	if has_marker polled; then
		find_range out 0
		_out_cursor=$((_end > 4096 ? _end - 4096 : 0))
		find_range err 0
		_err_cursor=$((_end > 4096 ? _end - 4096 : 0))
	fi
	report_job "$_out_cursor" "$_err_cursor" "$2"
} 2>/dev/null
