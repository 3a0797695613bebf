# shellcheck shell=sh disable=SC2034,SC2154
# A job's state is kept in the names of empty files: they appear atomically,
# cost no process, and can be created on a full disk.

# set_marker NAME VALUE
set_marker() { true >"$_job/$1.$2"; }

# has_marker NAME sets _value if the marker exists.
has_marker() {
	for _marker in "$_job/$1".*; do
		[ -e "$_marker" ] && _value=${_marker##*.}
		return $? # in a trap, bash defaults to the status from before it
	done
}
