# shellcheck shell=sh disable=SC2154
# monitor_job enforces the timeout and the lease, and then bounds the wait for
# output. The supervisor sends SIGWINCH when the command has exited, and SIGALRM
# when the output has ended. Deadlines are absolute, so killing a sleep changes nothing.
monitor_job() {
	_is_sleeping=false _is_done=false _is_counted=false
	trap '' HUP TERM
	trap '_is_done=true; stop_sleep' ALRM
	read_uptime
	_start_time=$_now _renewal_time=$_now
	sleep_for 10
	trap stop_sleep WINCH
	until has_marker over; do
		read_uptime
		_elapsed=$((_now - _start_time))
		check_caller
		if ! is_running "$_owner"; then
			kill_command
			exit
		elif [ "$_lease" != 0 ] && ! check_lease; then
			set_marker stop signal
			kill_command
			mv "$_job" "$_job-gone" && rm -rf "$_job-gone"
			exit
		elif [ "$_timeout" != 0 ] && [ "$_elapsed" -gt "$_timeout" ]; then
			set_marker stop timeout
			kill_command
			_timeout=0
			[ -d "$_job" ] || exit
		fi
		sleep_for $((_elapsed < 100 ? 100 - _elapsed : 400)) over
	done
	trap - WINCH
	_end=$_value _timeout=0
	wait_for_idle_output
	close_output
	has_marker closed || exit # the output ended by itself, and the supervisor records the exit
	set_marker exit "$_end"
	[ "$_max_held_calls" = -1 ] || release_caller
}

# sleep_for CENTISECONDS [MARKER] returns early at the timeout, or if MARKER
# exists. It ends the monitor if the output has ended.
sleep_for() {
	read_uptime
	_left=$((_start_time + _timeout + 1 - _now))
	_duration=$((_timeout == 0 || _left > $1 ? $1 : _left > 0 ? _left : 0))
	sleep "$((_duration / 100)).$((_duration / 10 % 10))$((_duration % 10))" &
	_is_sleeping=true
	if "$_is_done" || { [ -n "$2" ] && has_marker "$2"; }; then stop_sleep; fi
	until wait; do :; done
	_is_sleeping=false
	# Exiting from the trap itself would orphan a command substitution under bash.
	if "$_is_done"; then exit; fi
}

stop_sleep() { if "$_is_sleeping"; then kill -KILL $!; fi; }

kill_command() {
	trap '' ALRM
	_value=
	has_marker group
	kill_tree "${_value%-*}" "$_tag"
	trap '_is_done=true; stop_sleep' ALRM
}

# check_lease fails if the client has not touched the lease for too long.
check_lease() {
	# shellcheck disable=SC3013 # POSIX.1-2024 has -nt
	[ "$_job/lease-checked" -nt "$_job/lease" ] || _renewal_time=$_now
	true >"$_job/lease-checked" && [ $((_now - _renewal_time)) -lt "$_lease" ]
}

# check_caller releases the start call after _hold, or if too many others are held.
check_caller() {
	if [ "$_hold" != 0 ] && [ "$_elapsed" -ge "$_hold" ]; then release_caller; fi
	if [ "$_max_held_calls" -le 0 ] || [ "$_elapsed" -lt 100 ] || "$_is_counted"; then return; fi
	_is_counted=true _held_count=0 _own_job=$_job
	for _job in "${_own_job%/*}"/.rfb-job2-*; do
		has_marker exit || has_marker released || _held_count=$((_held_count + 1))
	done
	_job=$_own_job
	[ "$_held_count" -le "$_max_held_calls" ] || release_caller
}

# release_caller ends the start call, whose shell cannot stop waiting by itself.
release_caller() {
	_hold=0 _is_counted=true
	set_marker released 0
	read_process_stat $$ && [ "$_parent" = "$_caller" ] && kill -KILL "$_caller"
}

# wait_for_idle_output waits while background processes keep writing, for at most
# five seconds. Once they have written, it tolerates longer pauses.
wait_for_idle_output() {
	read_uptime
	_deadline=$((_now + 500)) _idle_count=0 _max_idle_count=2 _sizes=
	while has_open_output && [ "$_idle_count" -lt "$_max_idle_count" ] && [ "$_now" -lt "$_deadline" ]; do
		_previous=$_sizes _sizes=$(stat -c %n%s "$_job"/out.* "$_job"/err.*).
		if [ -n "$_previous" ] && [ "$_sizes" != "$_previous" ]; then
			_idle_count=0 _max_idle_count=6
		elif [ -n "$_previous" ]; then
			_idle_count=$((_idle_count + 1))
		fi
		[ "$_idle_count" = "$_max_idle_count" ] || sleep_for 10
	done
}

# close_output makes the copiers discard further output. A copier's dd sleeps
# only on an empty pipe, so killing it in that state loses nothing.
close_output() {
	set_marker drained 0
	while has_open_output; do
		# shellcheck disable=SC2013 # the paths contain no spaces
		for _file in $(grep -ls ") S ${_copier#*:} " /proc/[0-9]*/stat); do
			_file=${_file%/stat}
			[ -e "$_job/closed.${_copier%:*}" ] || kill -KILL "${_file#/proc/}"
		done
		sleep_for 1
	done
}

# has_open_output sets _copier to one that is still storing output.
has_open_output() {
	for _copier in $_copiers; do
		[ -d "$_job" ] && [ ! -e "$_job/closed.${_copier%:*}" ] && kill -0 "${_copier#*:}" && return
	done
	return 1
}
