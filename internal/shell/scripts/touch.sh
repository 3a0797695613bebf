# shellcheck shell=sh disable=SC2154
# main ID renews the lease of an operation's job and temporary files; see sweep.sh.
main() {
	[ ! -e "$_tmp/.rfb-job2-$1/lease" ] || true >"$_tmp/.rfb-job2-$1/lease"
	set -- "$_tmp/.rfb-$1"*
	[ ! -e "$1" ] || touch -ch "$@"
}
