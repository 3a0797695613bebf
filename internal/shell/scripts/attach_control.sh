# shellcheck shell=sh disable=SC2154
# main PID-TICKS MODE ARG WRAPPER_PID controls a command of attach.sh, and reports whether it was running.
#
#   signal NUMBER   signals the command
#   renew PID       renews its lease
#   timeout TAG     kills it and its descendants, unless it has exited
#   kill TAG        kills them in any case
#   query
main() {
	require_programs grep sleep
	pid=
	if is_running "$1"; then pid=${1%-*} && echo ":running"; fi
	# On a terminal, a command that stops its process group stops attach.sh too.
	case $2.$3.$pid in signal.18.?* | timeout.*.?* | kill.*.?*) kill -CONT "-$4" 2>/dev/null ;; esac
	case $2.$pid in
	signal.?*)
		[ "$3" != 2 ] || kill -INT "$_parent" # see wait_for_command
		kill "-$3" "$pid" || ! is_running "$1"
		;;
	renew.?*) kill -USR1 "$3" ;;
	timeout.?* | kill.*)
		kill_tree "$pid" "$3" && return
		echo "processes $_pids are still running after SIGKILL" >&2
		return 1
		;;
	esac
}
