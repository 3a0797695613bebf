# shellcheck shell=sh
# main PATH
main() {
	require_programs rm
	enter_workdir "$1"
	rm -rf "$1"
}
