# shellcheck shell=sh
main() {
	require_programs base64 cat chmod dd env find grep gzip head ln mkdir mkfifo mv readlink rm setsid sleep stat tar touch xargs
	[ -r /proc/self/stat ] || require_programs /proc
	stat -c %s / >/dev/null 2>&1 || require_programs 'stat -c'
	sleep 0.0 2>/dev/null || require_programs 'sleep with fractions'
	! find_relay || echo ':relay'
	read_process_stat self
	! needs_signal_reset || echo ':signal-reset'
	sweep_abandoned # every client runs this once, whatever else it calls
}
