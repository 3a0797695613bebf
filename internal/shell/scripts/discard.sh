# shellcheck shell=sh
# shellcheck disable=SC2154
# main PATH ID removes what was staged, beside PATH and in the temporary directory.
main() {
	resolve_target "$1" "$2"
	rm -rf "$_staged" "$_staged-tree" "$_tmp/.rfb-$2" "$_staged_link"
}
