# shellcheck shell=sh disable=SC2154
# copy_output STREAM copies stdin to segment files. The command cannot write to a
# file itself: ">/dev/stderr" would truncate it, a failed write would go
# unnoticed, and nothing would bound its size.
copy_output() {
	trap '' HUP TERM
	_offset=0 _read_count=16 _is_past_exit=false
	while true >>"$_job/$1.$_offset" || discard_output "$1" lost; do
		! has_marker over || _is_past_exit=true
		# Unlike head, dd writes each read at once and consumes no more than it copies.
		_summary=$(exec dd bs=65536 count="$_read_count" 2>&1 >>"$_job/$1.$_offset")
		_dd_status=$? _summary=${_summary%% records in*}
		# The summary ends in "FULL+PARTIAL". Fewer reads than requested mean EOF.
		[ "$_dd_status" != 0 ] || [ $((${_summary##*[!0-9+]})) = "$_read_count" ] || exit 0
		_size=$(stat -c %s "$_job/$1.$_offset") || continue
		if [ "$_dd_status" != 0 ] && [ "$_dd_status" -lt 128 ]; then
			# A write failed. dd does not report how much it lost, so the gap is one byte.
			[ "$_size" != 0 ] || mv "$_job/$1.$_offset" "$_job/$1.$((_offset + 1))"
			start_segment "$1" $((_size + 1))
		elif [ "$_size" -ge 1048576 ]; then
			start_segment "$1" "$_size"
		fi
		if has_marker drained && { "$_is_past_exit" || [ "$_dd_status" -gt 128 ]; }; then discard_output "$1" closed; fi
	done
}

# discard_output STREAM MARKER keeps the pipe open, so that a writer gets no SIGPIPE.
discard_output() {
	set_marker "$2" "$1"
	set_marker closed "$1"
	exec cat
}

# start_segment STREAM DISTANCE advances _offset, and bounds the earlier segments
# to 48 MiB and a third of the available space. A foreground command waits for
# its reader, and a background job drops its oldest segments.
start_segment() {
	_previous=$_offset _offset=$((_offset + $2))
	true >>"$_job/$1.$_offset"
	while _free=$(stat -f -c '%a*%S' "$_job"); do
		_oldest=$_offset
		for _file in "$_job/$1".*; do
			[ ! -e "$_file" ] || _oldest=$((${_file##*.} < _oldest ? ${_file##*.} : _oldest))
		done
		# shellcheck disable=SC2004 # _free is an expression
		_limit=$((($_free + _offset - _oldest) / 3))
		_limit=$((_limit < 48 << 20 ? _limit : 48 << 20))
		_read_count=$((_limit < 16 << 20 ? 16 : 64))
		[ $((_offset - _oldest)) -gt "$_limit" ] || return
		if [ "$_lease" = 0 ]; then
			[ "$_oldest" -lt "$_previous" ] && rm "$_job/$1.$_oldest" || return
		elif has_marker drained || { has_marker over && ! "$_is_past_exit"; }; then
			return # the pipe may still contain the command's last output
		else
			sleep 0.05
		fi
	done
}
