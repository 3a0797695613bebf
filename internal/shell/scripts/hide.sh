# shellcheck shell=sh disable=SC2016
# Opens the calls that run beside a job. It moves the script from the arguments
# to the environment, where "ps" does not show it and "pkill -f" cannot match it.
if [ -n "$1" ]; then
	export _rfb="$1"
	shift
	exec sh -c 'eval "$_rfb"' rfb '' "$@"
fi
unset _rfb
