# shellcheck shell=sh
# shellcheck disable=SC2034,SC2154
# Input too large for one call is staged in a file by earlier calls. Its last
# chunk comes with the call that uses it.

# resolve_target PATH ID sets _target to the file that PATH resolves to, and _staged
# to a name beside it. Without a PATH, _staged is in the temporary directory.
resolve_target() {
	_staged=$_tmp/.rfb-$2 _staged_link=$_tmp/.rfb-$2-link
	[ -n "$1" ] || return 0
	enter_workdir "$1"
	_target=$1 _symlink_count=0
	while [ -L "$_target" ]; do
		require_programs readlink
		[ $((_symlink_count += 1)) -le 40 ] || reject_call "$1: Too many levels of symbolic links"
		_link=$(readlink -n "$_target" && echo .) || exit 66
		case $_link in
		/*) _target=${_link%.} ;;
		*) _target=${_target%/*}/${_link%.} ;;
		esac
	done
	_staged=${_target%/*}/.rfb-$2
	case $_staged in ./*) _staged=$PWD/${_staged#./} ;; esac
}

# prepare_target MODE OWNER checks that _target can be a regular file, and creates
# its parents. A new MODE may replace a read-only file.
prepare_target() {
	case $_target in */ | */. | */..) reject_call "$_target: Is a directory" ;; esac
	[ ! -d "$_target" ] || reject_call "$_target: Is a directory"
	if [ -e "$_target" ]; then
		[ -f "$_target" ] || reject_call "$_target: not a regular file"
		[ -w "$_target" ] || [ -n "$1" ] || reject_call "$_target: Permission denied"
	fi
	create_dirs "${_target%/*}" "$2" || exit 66
}

# create_dirs DIR OWNER is mkdir -p, but gives the new directories to OWNER, if set.
create_dirs() {
	if [ -d "$1/" ]; then
		return
	elif [ -e "$1" ]; then
		reject_call "$1: Not a directory"
	elif [ -z "$2" ]; then
		mkdir -p "$1"
	else
		create_dirs "${1%/*}" "$2" && mkdir -p "$1" && chown "$2" "$1"
	fi
}

# create_staged_file creates _staged, which only its owner can read.
create_staged_file() {
	(umask 077 && true >"$_staged") || exit 66
}

# link_staged_file records _staged in the temporary directory, where the sweep
# finds it if the client is killed. The upload does not depend on that.
link_staged_file() { ln -sfT "$_staged" "$_staged_link" 2>/dev/null; }

# require_size FILE SIZE rejects a file of another size.
require_size() {
	_size=$(stat -c %s "$1") || exit 66
	[ "$_size" = "$2" ] || reject_call "the upload is incomplete: stored $_size bytes, expected $2"
}

# print_input STAGED_SIZE BASE64... prints the complete input.
print_input() {
	if [ "$1" != 0 ]; then
		require_size "$_staged" "$1"
		cat "$_staged" && rm -f "$_staged" || exit
	fi
	shift
	decode_base64 "$@"
}
