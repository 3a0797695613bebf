# shellcheck shell=sh
# main PATH FOLLOW sends a file's mode, size and time, and a symlink's target.
main() {
	require_programs base64 readlink stat
	enter_workdir "$1"
	follow=
	[ "$2" = false ] || follow=-L
	stat ${follow:+"$follow"} -c ':stat %f %s %.9Y' "$1" || exit 66
	[ -n "$follow" ] || [ ! -L "$1" ] || readlink -n "$1" | base64
}
