# shellcheck shell=sh
# main DIR TOTAL BASE64... sends the named files, concatenated, and then their sizes
# unless one has changed meanwhile. Without a TOTAL it sends only their versions.
main() {
	require_programs base64 cat grep head stat xargs
	enter_workdir "$1"
	change_dir "$1"
	total=$2
	shift 2
	versions=$(list_versions "$@") || return 0
	if [ -z "$total" ]; then
		echo :versions
		printf '%s\n' "$versions" | base64
		return
	fi
	echo :data
	decode_base64 "$@" | xargs -0 cat | head -c $((total + 1)) | base64
	[ "$versions" = "$(list_versions "$@")" ] || return 0
	echo :sizes
	printf '%s\n' "$versions" | grep -o '^[0-9]*' | base64
}

list_versions() { decode_base64 "$@" | xargs -0 stat -c '%s %i %z'; }
