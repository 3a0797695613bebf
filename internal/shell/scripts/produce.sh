# shellcheck shell=sh
# shellcheck disable=SC2154
# Output of unknown length. The script before this one defines two functions:
# check_arguments, which may reject the call, and produce_output, which prints.
#
# main SPOOL_ID LIMIT CAPACITY PATH ARG... sends up to CAPACITY bytes. With a SPOOL_ID
# it first saves up to LIMIT bytes in a file, for the caller to read and remove.
main() {
	require_programs base64 head
	id=$1 limit=$2 capacity=$3
	shift 3
	enter_workdir "$1"
	check_arguments "$@"
	if [ -z "$id" ]; then
		echo :data
		produce_with_marker "$@" | head -c "$capacity" | base64
		return
	fi
	create_tmp_dir
	produce_with_marker "$@" | (umask 077 && head -c "$limit" >"$_tmp/.rfb-$id") || exit
	echo :data
	printf %s "$_tmp/.rfb-$id" | base64
}

# A pipe hides the status of its source, so complete output ends with a marker. A
# status of 1 concerns single files only, as do the messages that come with it.
produce_with_marker() {
	produce_output "$@"
	[ $? -gt 1 ] || printf '\0//whole//'
}

# enter_readable_dir DIR enters a directory that is to be listed.
enter_readable_dir() {
	require_programs find
	change_dir "$1"
	[ -r . ] || reject_call "$1: Permission denied"
}
