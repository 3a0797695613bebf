# shellcheck shell=sh
main() {
	require_programs base64
	enter_workdir .
	echo :data
	pwd -P | base64
}
