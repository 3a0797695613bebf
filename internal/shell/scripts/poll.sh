# shellcheck shell=sh disable=SC2154
# main ID OUT_CURSOR ERR_CURSOR CAPACITY EVENT CENTISECONDS IS_CONSUMER waits for
# the job's exit or for EVENT, "start" or "output", and reports. A consumer
# renews the lease and frees the output before its cursors.
main() {
	require_programs base64 dd head rm sleep stat
	select_job "$1"
	read_uptime
	deadline=$((_now + $6)) sleep_count=0
	if "$7" && [ -e "$_job/lease" ]; then true >"$_job/lease" && set_marker polled 0; fi 2>/dev/null
	while true; do
		if "$7"; then
			free_output out "$2"
			free_output err "$3"
		fi
		read_job_state
		case $_state.$5 in
		unknown.start) ;;
		running.output) has_output out "$2" || has_output err "$3" && break ;;
		*) break ;;
		esac
		read_uptime
		[ "$_now" -lt "$deadline" ] || break
		sleep_count=$((sleep_count + 1))
		if [ "$sleep_count" -le 10 ]; then
			sleep "0.0$((sleep_count == 1 ? 1 : 2))"
		elif [ "$sleep_count" -le 50 ]; then
			sleep 0.05
		else
			sleep 0.2
		fi
	done
	report_job "$2" "$3" "$4"
}

# has_output STREAM CURSOR
has_output() {
	find_range "$@"
	[ "$_end" -gt "$2" ]
}

# free_output STREAM CURSOR removes the segments before the one that contains CURSOR.
free_output() {
	stream=$_job/$1 cursor=$2 current=0
	set --
	for file in "$stream".*; do
		[ -e "$file" ] && [ "${file##*.}" -le "$cursor" ] || continue
		current=$((${file##*.} > current ? ${file##*.} : current))
	done
	for file in "$stream".*; do
		[ -e "$file" ] && [ "${file##*.}" -lt "$current" ] && set -- "$@" "$file"
	done
	[ $# = 0 ] || { rm -f "$@" && sleep_count=0; }
}
