# shellcheck shell=sh disable=SC2154,SC3040
# Functions that start and wait for child processes.

# open_pipe DESCRIPTOR opens the reading end of a new pipe; /proc/self/fd gives
# its writing end. It needs no process where a here-document is a pipe. A FIFO is
# the last resort, since opening /dev/stdin blocks on one that has no writer.
open_pipe() {
	eval "exec $1<<END
.
END"
	read -r _line <&"$1"
	if [ -p "/proc/self/fd/$1" ]; then
		return
	elif [ -n "$BASH_VERSION" ]; then
		set +o posix
		eval "exec $1< <(:)"
	else
		_fifo=${TMPDIR:-/tmp}/.rfb-pipe-$_tag-$$
		mkfifo -m 600 "$_fifo" && eval "exec 9<>\"\$_fifo\" $1<\"\$_fifo\" 9>&-" && rm -f "$_fifo" || exit
	fi
}

# wait_for_child PID is wait, restarted after a trapped signal.
wait_for_child() {
	while wait "$1"; _wait_status=$?; [ "$_wait_status" -gt 128 ] && kill -0 "$1"; do :; done
	return "$_wait_status"
}
