# shellcheck shell=sh
# shellcheck disable=SC2016
# Runs in the tree. Arguments: list FIND_EXPRESSION... | hash | read
# The last two take paths on stdin, each followed by NUL.
export LC_ALL=C # error texts are matched
for program in cat find grep readlink sha256sum stat xargs; do
	command -v "$program" >/dev/null || {
		printf '%s' "$program" >&2
		exit 69
	}
done

# Prints "MODE SIZE NAME//\n", since no name contains two consecutive slashes,
# and for a symlink also "lNAME\0TARGET\0".
list_tree() {
	find . "$@" -exec stat -c '%f %s %n//' {} + -type l \
		-exec sh -c 'for link; do printf "l%s\0" "$link"; readlink -n "$link"; printf "\0"; done' sh {} +
}

operation=$1
shift
case $operation in
list)
	{ messages=$(list_tree "$@" 2>&1 >&3); } 3>&1 && exit
	# An entry may vanish meanwhile. After any other failure, an unlisted file would look deleted.
	[ $? = 1 ] && [ -n "$messages" ] || exit 1
	printf '%s\n' "$messages" | grep -v 'No such file or directory$' >&2
	[ $? = 1 ]
	;;
# The client downloads what these two fail to read, which gives the precise error.
hash)
	# Without -z, which BusyBox lacks, coreutils makes a system call for each line.
	sha256sum -z </dev/null >/dev/null 2>&1 && set -- -z
	xargs -0 sha256sum "$@" || :
	;;
read) xargs -0 cat || : ;;
esac
