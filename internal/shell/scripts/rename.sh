# shellcheck shell=sh
# main OLD_PATH NEW_PATH has the results of Go's os.Rename.
main() {
	require_programs mv stat
	enter_workdir "$1"
	enter_workdir "$2"
	[ -L "$1" ] || require_path "$1"
	if [ -d "$2" ] && [ ! -L "$2" ]; then
		reject_call "$2: File exists"
	elif [ -e "$2" ] || [ -L "$2" ]; then
		[ ! -d "$1" ] || [ -L "$1" ] || reject_call "$2: Not a directory"
		[ "$(stat -c %d:%i "$1")" != "$(stat -c %d:%i "$2")" ] || return 0
	fi
	mv -fT "$1" "$2"
}
