# shellcheck shell=sh
# shellcheck disable=SC2154
# main PATH ID MODE OWNER creates an empty staged file and sends its absolute path.
main() {
	require_programs base64 ln mkdir
	sweep_abandoned
	resolve_target "$1" "$2"
	if [ -n "$1" ]; then
		prepare_target "$3" "$4"
		create_staged_file
		link_staged_file
	else
		create_tmp_dir
		create_staged_file
	fi
	echo :data
	printf %s "$_staged" | base64
}
