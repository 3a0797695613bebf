# shellcheck shell=sh
# shellcheck disable=SC2154
# main PATH MODE OWNER APPEND SIZE ID STAGED_SIZE BASE64... completes the staged
# file, and then renames it over PATH or appends it. OWNER, if set, gets a new file.
main() {
	require_programs base64 chmod mkdir mv rm stat
	sweep_abandoned
	resolve_target "$1" "$6"
	mode=$2 owner=$3 append=$4 size=$5 staged_size=$7 lock=
	shift 7
	trap '[ ! -e "$_staged" ] && [ ! -L "$_staged_link" ] || rm -f "$_staged" "$_staged_link" ${lock:+"$lock"}' EXIT
	prepare_target "$mode" "$owner"
	if [ "$staged_size" = 0 ] && [ -z "$mode" ] && [ ! -e "$_target" ]; then
		true # a new file of the default mode needs no chmod
	else
		[ "$staged_size" != 0 ] || create_staged_file
		[ -e "$_target" ] || "$append" || mode=${mode:-$(printf %o $((0666 & ~$(umask))))}
	fi
	decode_base64 "$@" >>"$_staged" || exit 66
	require_size "$_staged" "$size"
	if "$append"; then append_to_target; else replace_target; fi
}

# replace_target keeps the old file's owner, where that is permitted.
replace_target() {
	if [ -e "$_target" ]; then
		old=$(stat -c '%a %u:%g' "$_target") || exit 66
		mode=${mode:-${old% *}} owner=${old#* }
	fi
	[ -z "$owner" ] || chown "$owner" "$_staged" 2>/dev/null
	[ -z "$mode" ] || chmod "$mode" "$_staged" || exit 66
	mv -f "$_staged" "$_target"
}

# append_to_target appends everything or nothing. Up to 64 MiB take one write,
# so they stay contiguous even beside a program that ignores the lock.
append_to_target() {
	require_programs dd ln sleep
	acquire_append_lock
	if [ ! -e "$_target" ]; then
		([ -z "$mode" ] || umask 077 && true >>"$_target") || exit 66
		[ -z "$owner" ] || chown "$owner" "$_target" || exit
	fi
	old_size=$(stat -c %s "$_target") || exit 66
	if ! report=$(dd if="$_staged" bs=$((size < 67108864 ? size + 1 : 67108864)) 2>&1 >>"$_target"); then
		dd if=/dev/null of="$_target" bs=1 seek="$old_size" 2>/dev/null && reject_call "$report"
		printf '%s\n' "$report" >&2
		exit 1
	fi
	[ -z "$mode" ] || chmod "$mode" "$_target"
}

# acquire_append_lock creates a symlink that dangles once this process has exited.
acquire_append_lock() {
	create_tmp_dir
	stale_count=0
	until reason=$(ln -sT "/proc/$$" "$_tmp/.rfb-append-lock" 2>&1); do
		if [ -e "$_tmp/.rfb-append-lock" ]; then
			stale_count=0
		elif [ $((stale_count += 1)) -gt 50 ]; then
			rm "$_tmp/.rfb-append-lock" 2>/dev/null || reject_call "$reason"
			stale_count=0
		fi
		sleep 0.01
	done
	lock=$_tmp/.rfb-append-lock
}
