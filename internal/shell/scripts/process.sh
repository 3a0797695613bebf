# shellcheck shell=sh disable=SC2034
# Functions that inspect processes and programs.

# read_process_stat PID sets _status, _parent, _ignored_signals and _process, which is
# "PID-TICKS": the start time keeps it unique when the PID is reused or the guest restarts.
read_process_stat() {
	_stat=
	while read -r _line; do _stat=$_stat$_line; done <"/proc/$1/stat"
	# shellcheck disable=SC2086 # numbers follow the name, which can contain anything
	set -- ${_stat##*) }
	_status=$1 _parent=$2 _process=${_stat%% *}-${20} _ignored_signals=${31}
	[ -n "$_stat" ]
} 2>/dev/null

# is_running PID-TICKS
is_running() { read_process_stat "${1%-*}" && [ "$_process" = "$1" ] && [ "$_status" != Z ]; }

# read_uptime sets _now, in centiseconds.
read_uptime() {
	read -r _now _line </proc/uptime || exit
	_now=$((${_now%.*} * 100 + 1${_now#*.} - 100))
}

# find_program PROGRAM SEARCH_PATH sets _found to the file that execvp would
# run, or fails and sets _reason.
find_program() {
	_reason='No such file or directory'
	case $1 in */*) is_executable "$1"; return ;; esac
	_rest=$2:
	while [ -n "$_rest" ]; do
		_dir=${_rest%%:*} _rest=${_rest#*:}
		is_executable "${_dir:-.}/$1" && return
	done
	return 1
}

is_executable() {
	[ -e "$1" ] && _reason='Permission denied' && [ -f "$1" ] && [ -x "$1" ] && _found=$1
}

# needs_signal_reset follows "read_process_stat self". A guest that was started with "&"
# passes on an ignored SIGINT, which no shell can undo. GNU env can.
needs_signal_reset() {
	[ $((_ignored_signals & 2)) != 0 ] && env --default-signal true 2>/dev/null
}
