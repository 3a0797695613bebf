# shellcheck shell=bash disable=SC2016,SC2154,SC2329
# Writes a session's state file, in a subshell. The file has only the variables that scripts have
# changed, because the others belong to the platform and may differ in the next command or in a fork.
unset IFS
set -f
umask 077

__rfb_print_quoted() {
	__rfb_rest=$1
	command printf "'"
	while :; do
		case $__rfb_rest in *\'*) ;; *) break ;; esac
		command printf "%s'\\\\''" "${__rfb_rest%%\'*}"
		__rfb_rest=${__rfb_rest#*\'}
	done
	command printf "%s'" "$__rfb_rest"
}

# Stores NAME=value in __rfb_before_NAME or __rfb_after_NAME.
__rfb_record_variable() {
	case $1 in -*) shift ;; esac
	case ${1%%=*} in '' | *[!A-Za-z0-9_]* | _ | PWD | SHELLOPTS | BASHOPTS | __rfb_*) return ;; esac
	__rfb_all_names="$__rfb_all_names ${1%%=*}"
	eval "__rfb_${__rfb_side}_${1%%=*}=\$1"
}

# The shell parses its own listing, in which a value can span lines.
__rfb_record_variables() {
	__rfb_side=$1
	eval "$2"
}

__rfb_print_variables() {
	if [ -n "$BASH_VERSION" ]; then
		set +o posix
		eval 'declare() { __rfb_record_variable "$@"; }'
	else
		alias export=__rfb_record_variable
	fi
	__rfb_record_variables before "$__rfb_before"
	__rfb_record_variables after "$__rfb_after"
	for __rfb_name in $__rfb_all_names; do
		case "$__rfb_names " in *" $__rfb_name "*) continue ;; esac
		eval "[ \"\$__rfb_before_$__rfb_name\" = \"\$__rfb_after_$__rfb_name\" ]" || __rfb_names="$__rfb_names $__rfb_name"
	done
	command printf "__rfb_names='%s'\n" "$__rfb_names"
	for __rfb_name in $__rfb_names; do
		eval "__rfb_entry=\$__rfb_after_$__rfb_name"
		if [ -z "$__rfb_entry" ]; then
			command printf 'unset -v %s\n' "$__rfb_name"
		else
			# A read-only variable, such as UID, can only be exported as it is.
			command printf 'command export '
			__rfb_print_quoted "$__rfb_entry"
			command printf ' || export %s\n' "$__rfb_name"
		fi
	done
}

# A directory below the root is relative, because a fork's workspace may have another path.
__rfb_print_directory() {
	case $PWD in
	"$__rfb_root") return ;;
	"$__rfb_root"/*) __rfb_dir=.${PWD#"$__rfb_root"} ;;
	*) __rfb_dir=$PWD ;;
	esac
	command printf '__rfb_dir='
	__rfb_print_quoted "$__rfb_dir"
	command printf '\n%s\n' 'cd "$__rfb_dir" || __rfb_missing_dir=$__rfb_dir'
}

__rfb_print_bash_functions() {
	unset -f declare __rfb_print_state __rfb_capture_state __rfb_leave __rfb_print_quoted __rfb_record_variable __rfb_record_variables \
		__rfb_print_variables __rfb_print_directory __rfb_print_bash_functions __rfb_print_posix_functions
	# A function with an extended pattern parses only with extglob.
	builtin echo 'shopt -s extglob'
	builtin declare -f
	builtin shopt -p extglob
}

# Other shells cannot print a function, so the client finds the definitions in each script.
__rfb_print_posix_functions() {
	eval "$__rfb_definitions"
	__rfb_kept=
	for __rfb_name in $__rfb_function_names; do
		case "$__rfb_kept " in *" $__rfb_name "*) continue ;; esac
		case $(command -V "$__rfb_name") in "$__rfb_name is a "*function*) ;; *) continue ;; esac
		__rfb_kept="$__rfb_kept $__rfb_name"
		command printf '__rfb_function_%s=' "$__rfb_name"
		eval "__rfb_print_quoted \"\$__rfb_function_$__rfb_name\""
		command printf '\ncommand eval "$__rfb_function_%s"\n' "$__rfb_name"
	done
	command printf "__rfb_function_names='%s'\n" "$__rfb_kept"
}

[ -d "${__rfb_state%/*}" ] || PATH=$__rfb_path command mkdir -p "${__rfb_state%/*}"
{
	__rfb_print_directory
	__rfb_print_variables
	if [ -n "$BASH_VERSION" ]; then __rfb_print_bash_functions; else __rfb_print_posix_functions; fi
	# This write fails if the disk is full.
	command printf '# end\n'
} >|"$__rfb_state.$$" && PATH=$__rfb_path exec mv -f "$__rfb_state.$$" "$__rfb_state"
PATH=$__rfb_path command rm -f "$__rfb_state.$$"
exit 1
