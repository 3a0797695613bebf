# shellcheck shell=sh
# main PATH
main() {
	require_programs mkdir
	enter_workdir "$1"
	create_dirs "$1" ''
}
