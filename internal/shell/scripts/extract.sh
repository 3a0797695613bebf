# shellcheck shell=sh
# shellcheck disable=SC2154,SC2016
# main DIR TAR_OPTIONS OWNER ID STAGED_SIZE BASE64... merges an archive into DIR.
#
# The archive is extracted beside its destination. It contains "tree", and "plan":
# calls of the functions below, which check the destination and then move the
# files into it by rename. OWNER, if set, gets the new files.
main() {
	require_programs base64 cat chmod find gzip ln mkdir mv rm stat tar
	sweep_abandoned
	dir=$1 tar_options=$2 owner=$3 id=$4
	shift 4
	enter_workdir "$dir"
	is_new=true
	[ ! -d "$dir" ] || is_new=false
	create_dirs "$dir" "$owner" || exit 66
	change_dir "$dir"
	destination=$PWD staging=$PWD/.rfb-$id-tree
	[ -w . ] || staging=$_tmp/.rfb-$id-tree
	tree=$staging/tree
	resolve_target "./.rfb-$id" "$id"
	trap 'rm -rf "$staging" "$_staged_link"' EXIT
	link_staged_file
	mkdir -m 700 "$staging" || exit 66
	resolve_target '' "$id"
	print_input "$@" | extract_archive || exit 66
	# shellcheck source=/dev/null
	. "$staging/plan"
}

# extract_archive extracts stdin. The pipe would hide a failure of gzip, so that is printed.
extract_archive() {
	corrupt=$({ { gzip -d || echo true >&3; } | { cd "$staging" && tar "$tar_options" - && cat; } >/dev/null; } 3>&1) && [ -z "$corrupt" ]
}

# check_dir DIR NAME... rejects a DIR that is not a directory, and a NAME in it that is one.
check_dir() {
	[ ! -L "$1" ] || reject_call "$1: cannot replace a symlink with a directory: Not a directory"
	[ -e "$1" ] || return 0
	[ -d "$1" ] || reject_call "$1: cannot replace a file with a directory: Not a directory"
	dir=$1
	shift
	for name; do
		[ ! -d "$dir/$name" ] || [ -L "$dir/$name" ] || reject_call "$dir/${name#./}: cannot replace a directory with a file: Is a directory"
	done
}

# check_empty_dir DIR accepts a symlink, which stays.
check_empty_dir() { [ -L "$1" ] || check_dir "$1"; }

# adopt_file PATH SIZE MODE replaces a placeholder with the file that was staged separately.
adopt_file() {
	require_programs touch
	require_size ".rfb-$id" "$2"
	chmod "$3" ".rfb-$id" && touch -r "$tree/$1" ".rfb-$id" && mv -f ".rfb-$id" "$tree/$1" || exit 66
}

# keep_private_modes PATH... keeps the mode of each replaced file that not everyone can read.
keep_private_modes() {
	find "$@" -maxdepth 0 -type f ! -perm -044 -exec sh -c 'for name; do
		if [ -x "$0/$name" ]; then change=u+x; else change=a-x; fi
		chmod "$(stat -c %a "$name")" "$0/$name" && chmod "$change" "$0/$name"
	done' "$tree" {} + 2>/dev/null
}

# set_new_dir_mode MODE applies to the destination, if this call created it.
set_new_dir_mode() { ! "$is_new" || chmod "$1" . || exit 66; }

set_owner() { chown -hR "$owner" "$tree" || exit 66; }

# unlock_dirs DIR... makes read-only directories writable until set_dir_metadata.
unlock_dirs() { find "$@" -maxdepth 0 -type d ! -perm -700 -exec chmod u+rwx {} \; 2>/dev/null; }

# merge_dir DIR NAME... moves files into DIR or, if that is new, moves all of it.
merge_dir() {
	dir=$1
	shift
	if [ ! -d "$tree/$dir" ] || [ -L "$dir" ]; then
		return
	elif [ ! -e "$dir" ]; then
		mv -T "$tree/$dir" "$dir" || exit
	elif [ $# != 0 ]; then
		(cd "$tree/$dir" && exec mv -f "$@" "$destination/$dir/") || exit
	fi
}

# set_dir_metadata extracts an archive of the directories that are not empty.
set_dir_metadata() { tar "$tar_options" "$staging/dirs.tar" || exit; }

# set_empty_dir_metadata DIR MODE TIME
set_empty_dir_metadata() {
	[ -L "$1" ] || { require_programs touch && touch -d "@$3" "$1" && chmod "$2" "$1"; } || exit
}
