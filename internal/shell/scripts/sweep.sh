# shellcheck shell=sh disable=SC2154
# sweep_abandoned removes the temporary files and the finished foreground
# commands of clients that have exited. A live client touches its own regularly.
sweep_abandoned() {
	for _entry in "$_tmp"/.rfb-????????????????*; do
		case ${_entry##*/} in
		.rfb-job2-*-gone) _lease_file=$_entry ;;
		.rfb-job?-*) _lease_file=$_entry/lease ;;
		*) _lease_file=$_entry ;;
		esac
		[ -e "$_lease_file" ] || [ -L "$_lease_file" ] || continue
		! has_running_owner "$_entry" || continue
		[ -z "$(find "$_lease_file" -maxdepth 0 -mmin +1)" ] || remove_abandoned "$_entry"
	done
	# The RFB agent's staged stdin is in its workspace, and has no lease.
	for _entry in ./.rfb-[A-Z2-7]?????????????????????????; do
		[ ! -f "$_entry" ] || find "$_entry" -mmin +10 -exec rm -f {} +
	done
	return 0
} 2>/dev/null

# has_running_owner JOB checks only that the PID exists, which costs no read.
has_running_owner() {
	for _owner in "$1"/owner.*; do
		_owner=${_owner##*.}
		[ -d "/proc/${_owner%-*}" ] && is_running "$_owner"
		return
	done
}

# remove_abandoned PATH also removes the staged files that a link of input.sh records.
remove_abandoned() {
	_staged_name=${1##*/}
	if [ -L "$1" ] && _staged_path=$(readlink "$1") && [ "${_staged_path##*/}-link" = "$_staged_name" ]; then
		rm -rf "$_staged_path" "$_staged_path-tree"
	fi
	rm -rf "$1"
}
