# shellcheck shell=sh
# main PATH OFFSET COUNT FILTER sends a range of a file, or its checksum, between
# two versions of that file. FILTER is base64 or sha256sum.
main() {
	require_programs base64 dd head stat "$4"
	enter_workdir "$1"
	[ -f "$1" ] || reject_other_type "$1"
	# Every step reads the same file, even if it is replaced.
	command exec <"$1" || exit 66
	print_version data
	size=${version%% *}
	# A seek far past the end fails. A nearer one is needed in /proc, where sizes are 0.
	[ "$2" -lt 4294967296 ] || [ "$2" -lt "$size" ] || return 0
	[ "$2" = 0 ] || dd bs=1 skip="$2" count=0 2>/dev/null || reject_call "$1: cannot seek"
	if [ "$4" = base64 ]; then head -c "$3" | base64; else head -c "$3" | "$4" | base64; fi
	[ "$size" -le 4096 ] || print_version after # a smaller file takes one read
}

# reject_other_type PATH calls stat once, since PATH may vanish or reappear between two tests.
reject_other_type() {
	file_type=$(stat -L -c %F "$1" 2>&1) || reject_call "$1: ${file_type##*: }"
	case $file_type in
	regular*) ;;
	directory) reject_call "$1: Is a directory" ;;
	*) reject_call "$1: not a regular file" ;;
	esac
}

# print_version SECTION prints stdin's size, block count, inode and change time.
print_version() {
	version=$(stat -L -c '%s %b %i %z' /proc/self/fd/0) || exit 66
	IFS=: # a colon would start a section
	# shellcheck disable=SC2086
	echo ":$1" $version
	unset IFS
}
