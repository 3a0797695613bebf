# shellcheck shell=sh disable=SC2154
# Passes chunk INDEX to the feeder; see feed.sh. Arguments: DIR_NAME INDEX ACTION BASE64...
#
# ACTION is "data", "eof" or "wait". The reply is "ready" once the feeder has
# copied the chunks before INDEX, "full" if that takes long, or "closed".
_job=$_tmp/$1 index=$2 action=$3 is_stored=true
[ -d "$_job" ] || _job=./$1
shift 3
# This precedes main, because dash needs 17 ms for each expansion of a megabyte of arguments.
[ "$action" != data ] || { printf %s "$@" >"$_job/chunk-$index.$$" || is_stored=false; } 2>/dev/null
set --

main() {
	require_open_stdin
	"$is_stored" || reject_call "cannot store input in $_job: the disk is probably full"
	case $action in
	data) announce_chunk $$ ;;
	eof) announce_chunk eof ;;
	esac || { require_open_stdin && return 1; }
	for duration in 0.002 0.004 0.008 0.02 0.04 0.08 ''; do
		read -r position <"$_job/position" || position=0
		if [ "$action" = eof ] || [ "$position" -ge "$index" ]; then
			echo ':stdin ready'
			return
		fi
		require_open_stdin
		[ -z "$duration" ] || sleep "$duration"
	done 2>/dev/null
	echo ':stdin full'
}

# announce_chunk NAME opens the FIFO for reading too, which cannot block.
announce_chunk() { echo "$index $1" 1<>"$_job/pipe-feed"; }

require_open_stdin() {
	[ -p "$_job/pipe-feed" ] && ! has_marker over && ! has_marker stdin && return
	echo ':stdin closed'
	exit 0
}
