# shellcheck shell=sh disable=SC2016,SC2086,SC2154
# Connects stdin and stdout to a TCP port on the loopback. Arguments: PORT PERL_CODE PYTHON_CODE
#
# The first line of stdout is "open", "open-no-shutdown", "refused" or "missing". On
# stderr a relay may report "rfb-eof COUNT" once the server has sent its last byte, and
# "rfb-sent" once it has sent all of stdin. Exit status 0 is also an EOF.
main() {
	export LC_ALL=C
	command -v sh >/dev/null || PATH=$PATH:/usr/local/bin:/usr/bin:/bin # the sandbox's Env may replace it
	find_relay || finish_relay missing
	case $_relay in
	perl) exec perl -e "$2" "$1" ;;
	python3) exec python3 -I -S -c "$3" "$1" ;;
	bash) exec bash -c "$_bash_code" rfb-relay "$1" ;;
	esac
	# socat and nc have no common report of a connection, and a trial one would reach the server.
	_port=$(printf %04X "$1")
	if grep -qsE ": (0{8}|0100007F|0{16}FFFF0000(0{8}|0100007F)):$_port 0+:0000 0A " /proc/net/tcp /proc/net/tcp6; then
		_host=127.0.0.1 _address=TCP4:127.0.0.1
	elif grep -qsE ": 0{24}0[01]0{6}:$_port 0+:0000 0A " /proc/net/tcp6; then
		_host=::1 _address='TCP6:[::1]'
	else
		finish_relay refused
	fi
	echo open
	case $_relay in
	socat) run_relay socat -b 65536 -t 2000000 STDIO "$_address:$1,nodelay" ;;
	*) run_relay $_relay "$_host" "$1" ;;
	esac
}

finish_relay() {
	echo "$1"
	exit 0
}

# run_relay PROGRAM ARG... runs a program that may outlast the connection until its
# stdin ends. So that stdin is closed once the server has closed the connection.
run_relay() {
	open_pipe 4
	exec 5>/proc/self/fd/4 6<&0
	_is_reset=false
	"$@" <&4 4<&- 5>&- 6<&- &
	_program=$!
	cat <&6 >&5 4<&- &
	_copier=$!
	trap 'kill "$_program"' TERM # and go on to reap it
	exec </dev/null 4<&- 5>&- 6<&-
	wait_for_server_close 2>/dev/null
	kill "$_copier" 2>/dev/null
	wait_for_child "$_program" 2>/dev/null
	wait 2>/dev/null
	! "$_is_reset" || { echo 'connection reset by peer' >&2 && exit 1; }
	exit "$_wait_status"
}

# wait_for_server_close also returns when _program or _copier exits. A scan of the socket
# table can miss a row, so only several misses in a row mean a reset connection.
wait_for_server_close() {
	_scan_count=0 _miss_count=0
	while sleep "0.$((_scan_count < 20 ? 0 : 2))2" && kill -0 "$_program" && kill -0 "$_copier"; do
		_scan_count=$((_scan_count + 1)) _inodes=none
		for _file in "/proc/$_program/fd/"*; do
			[ ! -S "$_file" ] || _inodes="$_inodes|$(stat -L -c %i "$_file")"
		done
		case $(grep -hoE ":$_port ..( +[^ ]+){5} +($_inodes) " /proc/net/tcp /proc/net/tcp6) in
		":$_port 08 "*) return ;; # CLOSE_WAIT
		'') [ "$_inodes" = none ] || [ $((_miss_count += 1)) -lt 10 ] || { _is_reset=true && return; } ;;
		*) _miss_count=0 ;;
		esac
	done
}

# Nothing in bash can shut down one direction, so the end of either ends both.
_bash_code='{ command exec 3<>"/dev/tcp/127.0.0.1/$1" || command exec 3<>"/dev/tcp/::1/$1"; } 2>/dev/null || { echo refused; exit; }
echo open-no-shutdown
trap : TERM
cat <&3 &
cat <&0 >&3 &
wait -n
status=$?
kill $(jobs -p) 2>/dev/null
wait 2>/dev/null
exit $status'

main "$@"
