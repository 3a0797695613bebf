# shellcheck shell=sh disable=SC2154
# Live stdin. Each call of write.sh stores a numbered chunk in the directory _job and
# announces it on the FIFO pipe-feed. The feeder copies the chunks to the command in
# order and once each, so a call never blocks on the command and can be repeated.
# Requires process.sh, kill.sh, markers.sh and child.sh.

# start_feeder uses descriptors 4 and 5, and leaves pipe-feed open on 0.
start_feeder() {
	open_pipe 4
	# shellcheck disable=SC2094
	exec 5>/proc/self/fd/4 <>"$_job/pipe-feed" 4<"$_job/pipe-feed"
	{
		trap '' ALRM HUP INT QUIT TERM USR1 USR2
		exec <&4 >/dev/null 3>&- 4<&- 6>&-
		feed_stdin
	} &
	_feeder=$!
	exec 4<&- 5>&-
}

# stop_feeder follows the marker "over". SIGWINCH is harmless until it is trapped.
stop_feeder() {
	exec </dev/null
	kill -WINCH "$_feeder"
}

# open_live_stdin runs in the command's process. As the only reader, it alone
# decides when writes start to fail.
open_live_stdin() { exec <"/proc/$_feeder/fd/5"; }

feed_stdin() {
	export LC_ALL=C
	_position=0 _is_open=true
	while read -r _index _name; do
		if "$_is_open" && [ "$_index" = "$_position" ]; then
			if [ "$_name" = eof ] || ! copy_chunk "$_job/chunk-$_index.$_name"; then
				exec 5>&-
				_is_open=false
				set_marker stdin closed
			fi
			echo $((_position += 1)) 1<>"$_job/position"
		fi
		[ "$_name" = eof ] || rm -f "$_job/chunk-$_index.$_name"
	done
	# A descendant that is being killed must not take its partial input for all of it.
	has_marker over && ! has_marker stop && return
	_seen='' _sleep_count=0
	while "$_is_open" && find_tree '' "$_tag"; do
		for _descendant in $_seen; do
			while is_running "$_descendant"; do
				[ $((_sleep_count += 1)) -le 120 ] || return
				sleep 0.05
			done
		done
	done
}

# copy_chunk FILE fails if the command has closed its stdin. If the chunk is lost,
# it kills the command. After the exit it stops waiting for a reader.
copy_chunk() {
	base64 -d "$1" >&5 2>"$_job/feed-error" &
	_decoder=$!
	trap '! has_marker over || kill -KILL "$_decoder"' WINCH
	! has_marker over || kill -KILL "$_decoder"
	wait_for_child "$_decoder"
	trap - WINCH
	[ "$_wait_status" != 0 ] || return 0
	has_marker over && return
	[ "$_wait_status" != 141 ] && ! grep -qs 'Broken pipe' "$_job/feed-error" || return 1
	# shellcheck disable=SC2086
	! find_tree '' "$_tag" || kill -KILL $_pids
	kill_tree '' "$_tag"
	return 1
}
