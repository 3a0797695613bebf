# shellcheck shell=sh disable=SC2154
# Reads a job of either format.

# select_job ID sets _job to its directory.
select_job() {
	_job=$_tmp/.rfb-job1-$1
	[ -d "$_job" ] || _job=$_tmp/.rfb-job2-$1
}

# read_job_state sets _state, and _segments to a list of NAME:SIZE. The sizes
# are read last, so that those of a finished job are final.
read_job_state() {
	_state=unknown
	if has_marker exit; then
		_state=$_value
	elif ! has_marker owner; then
		: # it has not started
	elif is_running "$_value"; then
		! has_marker group || _state=running
	elif has_marker exit; then # it has just exited
		_state=$_value
	else
		_state=dead
	fi
	_segments=
	for _file in "$_job"/out "$_job"/err "$_job"/out.* "$_job"/err.*; do
		case $_file in */???.[1-9]*) ;; *) [ -s "$_file" ] || continue ;; esac
		_segments=$(cd "$_job" && exec stat -c %n:%s out err out.* err.* 2>/dev/null)
		break
	done
	[ -d "$_job" ] || _state=unknown
}

# find_range STREAM CURSOR sets _end to the stream's length, and _start and
# _count to its first stored range from CURSOR, which is in _file from _base.
find_range() {
	_file='' _end=0
	for _segment in $_segments; do
		case $_segment in
		"$1":*) _from=0 ;;
		"$1".*) _from=${_segment#*.} _from=${_from%:*} ;;
		*) continue ;;
		esac
		_to=$((_from + ${_segment#*:}))
		_end=$((_to > _end ? _to : _end))
		[ "$_to" -gt "$2" ] && [ "$_to" -gt "$_from" ] || continue
		[ -z "$_file" ] || [ "$_from" -lt "$_base" ] || continue
		_file=$_job/${_segment%:*} _base=$_from _start=$((_from > $2 ? _from : $2))
		_count=$((_to - _start))
	done
	if [ "$_state" != running ] && [ -e "$_job/lost.$1" ]; then _end=$((_end + 1)); fi
	[ -n "$_file" ] || _start=$((_end > $2 ? _end : $2)) _count=0
}

# report_job OUT_CURSOR ERR_CURSOR CAPACITY sends the state and up to CAPACITY bytes.
report_job() {
	echo ":job $_state"
	find_range err "$2"
	send_output out "$1" $(($3 - (_count < $3 / 2 ? _count : $3 / 2)))
	send_output err "$2" $(($3 - _count))
}

# send_output STREAM CURSOR CAPACITY
send_output() {
	find_range "$1" "$2"
	if [ "$_count" = 0 ] || [ "$3" = 0 ]; then
		_count=0
		echo ":$1 $_start 0 $_end"
	elif ! send_range "$1" "$3" <"$_file" && [ ! -e "$_file" ]; then
		read_job_state # the job dropped its oldest segment
		send_output "$@"
	fi
}

# send_range STREAM CAPACITY
send_range() {
	if [ "$_count" -le "$2" ] && [ "$_start" = "$_base" ] && has_final_size; then
		echo ":$1 $_start $_count $_end"
		base64
	else
		_count=$((_count < $2 ? _count : $2))
		echo ":$1 $_start $_count $_end"
		encode_stdin $((_start - _base)) "$_count"
	fi
	return 0
}

has_final_size() {
	case $_state in running | dead) [ $((_start + _count + 1)) -lt "$_end" ] ;; esac
}
