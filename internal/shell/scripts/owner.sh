# shellcheck shell=sh
# main sends the user and group that commands run as.
main() {
	require_programs stat
	stat -L -c ':owner %u %g' /proc/self
}
