# shellcheck shell=sh
# shellcheck disable=SC2016
# Describes files as "MODE SIZE TIME NAME//\n", since no name contains two
# consecutive slashes, and symlinks also as "lNAME\0TARGET\0".
#
# Arguments: DIR FIND_EXPRESSION GREP_OPTIONS, the last two as quoted words. With
# GREP_OPTIONS it describes only regular files, and omits those that do not match.
check_arguments() {
	require_programs grep readlink stat xargs
	enter_readable_dir "$1"
}

produce_output() {
	{ messages=$(describe_files "$2" "$3" 2>&1 >&3); } 3>&1
	status=$?
	# Entries that vanish meanwhile are omitted. xargs reports them as status 123.
	[ -z "$messages" ] || printf '%s\n' "$messages" | grep -v 'No such file or directory$' >&2
	[ "$status" = 123 ] || return "$status"
}

describe_files() {
	format='%f %s %.9Y %n//' grep_options=$2
	eval "set -- $1"
	if [ -z "$grep_options" ]; then
		find . -mindepth 1 "$@" -exec stat -c "$format" {} + -type l \
			-exec sh -c 'for link; do printf "l%s\0" "$link"; readlink -n "$link"; printf "\0"; done' sh {} +
		return
	fi
	# grep prints one name a line, so a name with a newline is listed unsearched.
	newline=$(printf '\n.')
	find . -mindepth 1 "$@" -type f -path "*${newline%.}*" -exec stat -c "$format" {} +
	find . -mindepth 1 "$@" -type f ! -path "*${newline%.}*" -print0 | eval "xargs -0r grep $grep_options" |
		while IFS= read -r name; do printf '%s\0' "$name"; done | xargs -0r stat -c "$format"
}
