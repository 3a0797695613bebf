# shellcheck shell=sh
# main FILE OFFSET BASE64... writes one chunk of a staged file. Calls may overlap.
main() {
	require_programs base64 dd
	require_path "$1"
	file=$1 offset=$2
	shift 2
	# Calling decode_base64 would copy a megabyte of arguments once more.
	{ dd bs=1 seek="$offset" count=0 conv=notrunc 2>/dev/null && printf %s "$@" | base64 -d; } 1<>"$file"
}
