# shellcheck shell=sh
# shellcheck disable=SC2034
# Prologue of every call. Arguments: SCRIPT WORKDIR ESCAPED ARG...
#
# Assigning to a variable that the guest exports would change it for a job, so
# whatever runs on the way to one uses names that start with an underscore.
_tmp=${TMPDIR:-/tmp}
case $_tmp in /*) ;; *) _tmp=$PWD/$_tmp ;; esac
_workdir=${2:-$_tmp/workspace}
_escaped=$3
shift 3
_locale=${LC_ALL-}
export LC_ALL=C # error texts are parsed

# Bytes that are not UTF-8 cannot cross JSON, and come as octal escapes.
if [ -n "$_escaped" ]; then
	for _arg; do
		shift
		_arg=$(printf '%b.' "$_arg")
		set -- "$@" "${_arg%.}"
	done
fi

# reject_call TEXT ends a call that has had no effect.
reject_call() {
	printf '%s\n' "${1#./}" >&2
	exit 66
}

# require_programs PROGRAM... ends the call, naming those that are missing.
require_programs() {
	_missing=
	for _program; do
		command -v "$_program" >/dev/null || _missing="$_missing $_program"
	done
	[ -z "$_missing" ] && return
	echo "$_missing" >&2
	exit 69
}

# require_path PATH rejects the call, with the reason, unless PATH exists.
require_path() {
	[ -e "$1" ] && return
	require_programs stat
	_reason=$(stat -L "$1" 2>&1) || reject_call "$1: ${_reason##*: }"
}

# change_dir DIR changes directory.
change_dir() {
	require_path "$1"
	[ -d "$1" ] || reject_call "$1: Not a directory"
	cd -P "$1" 2>/dev/null || reject_call "$1: Permission denied"
}

# enter_workdir PATH moves to the workspace if PATH is relative.
enter_workdir() {
	case $1 in /*) return ;; esac
	if [ "$_workdir" = . ]; then
		# shellcheck disable=SC3013 # POSIX.1-2024 has -ef
		[ "${PWD:-.}" != . ] && [ "$PWD" -ef . ] && return
		# The directory in which the guest starts commands has been removed.
		require_programs readlink
		_workdir=$(readlink /proc/self/cwd)
		_workdir=${_workdir% (deleted)}
	fi
	set -- "$_workdir"
	_workdir=.
	create_and_enter_dir "$1"
}

# create_and_enter_dir DIR changes to a directory, creating it if necessary.
create_and_enter_dir() {
	enter_workdir "$1"
	[ -d "$1" ] || { require_programs mkdir && mkdir -p "$1"; } || exit 66
	change_dir "$1"
}

decode_base64() { printf %s "$@" | base64 -d; }

# encode_range FILE OFFSET COUNT prints a range in base64.
encode_range() { encode_stdin "$2" "$3" <"$1"; }

# encode_stdin OFFSET COUNT. With no count, dd only seeks.
encode_stdin() {
	[ "$1" = 0 ] || dd bs=1 skip="$1" count=0 2>/dev/null || reject_call "cannot seek to offset $1"
	head -c "$2" | base64
}

# create_tmp_dir recreates the temporary directory, which a command may have removed.
create_tmp_dir() {
	[ -d "$_tmp" ] && return
	require_programs mkdir
	case $_tmp in /tmp) mkdir -m 1777 /tmp ;; *) mkdir -p "$_tmp" ;; esac || [ -d "$_tmp" ] || exit 66
}

# finish_call ARG... runs after a successful main, outside its subshell.
finish_call() { :; }
