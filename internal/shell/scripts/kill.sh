# shellcheck shell=sh disable=SC2046,SC2086,SC2154,SC3045
# Finds and kills a command's descendants. Requires process.sh.

# tag_descendants TAG stores a number in RLIMIT_LOCKS, which Linux does not
# enforce. Unlike a session, a parent or a variable, a daemon keeps it.
tag_descendants() { ulimit -S -x "$1" || ulimit -S -w "$1"; } 2>/dev/null

# kill_tree PID TAG sends SIGTERM to a session leader and its descendants, and
# SIGKILL after one second. It fails if any is running after five. Either
# argument may be empty.
kill_tree() {
	_seen=
	find_tree "$@" || return 0
	# A stopped process cannot fork, or run on when its child is killed.
	kill -STOP $_pids
	find_tree "$@"
	for _signal in STOP TERM CONT; do kill -$_signal $_pids; done
	read_uptime
	_term_time=$_now
	while find_tree "$@"; do
		read_uptime
		[ $((_now - _term_time)) -lt 500 ] || return 1
		[ $((_now - _term_time)) -le 100 ] || for _signal in STOP KILL; do kill -$_signal $_pids; done
		sleep 0.03
	done
	return 0
} 2>/dev/null

# find_tree PID TAG sets _pids to the processes that are in PID's session, have
# the tag, are in _seen from an earlier scan, or descend from one of those.
find_tree() {
	_leader=$1 _tagged=$(grep -ls "^Max file locks  *${2:-none} " /proc/[0-9]*/limits)
	set -- $(grep -aosHE '\) [A-Za-z]( -?[0-9]+){19} ' /proc/[0-9]*/stat)
	_rows=
	while [ -n "${21}" ]; do
		_pid=${1#/proc/}
		[ "$2" = Z ] || _rows="$_rows ${_pid%%/*}-${21}:$3/$5"
		shift 21
	done
	_pids=' ' _previous=
	while [ "$_pids" != "$_previous" ]; do
		_previous=$_pids
		for _row in $_rows; do
			_pid=${_row%%-*} _process=${_row%:*} _parent=${_row#*:}
			case $_pids in *" $_pid "*) continue ;; esac
			case $_pids$_seen$_tagged in
			*" ${_parent%/*} "* | *" $_process "* | *"/$_pid/"*) ;;
			*) [ "${_row#*/}" = "$_leader" ] || [ "$_pid" = "$_leader" ] || continue ;;
			esac
			_pids="$_pids$_pid "
			case $_seen in *" $_process "*) ;; *) _seen="$_seen $_process " ;; esac
		done
	done
	[ "$_pids" != ' ' ]
}
