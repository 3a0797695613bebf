# shellcheck shell=sh
# Epilogue of every call. What main writes to stderr is buffered until after its
# status, so that it cannot mix with the data.
{ _stderr=$(
	exec 2>&1 >&3 3>&- </dev/null
	main "$@"
); } 3>&1
_call_status=$?
[ "$_call_status" != 0 ] || finish_call "$@"
echo "rfb-end $_call_status"
if [ ${#_stderr} -le 1000 ]; then
	printf '%s\n' "$_stderr"
else
	printf '%.800s...: %.200s\n' "$_stderr" "${_stderr##*: }"
fi
