# shellcheck shell=sh disable=SC2034
# find_relay sets _relay to the best program that can connect to a port, or fails.
find_relay() {
	for _relay in perl python3 socat nc bash; do
		command -v "$_relay" >/dev/null || continue
		[ "$_relay" = nc ] || return 0
		# The original nc cannot shut down one direction.
		case $(nc -h 2>&1) in
		*BusyBox* | *Ncat*) return ;;
		*-N*Shutdown*) _relay='nc -N' && return ;;
		esac
	done
	return 1
}
