# shellcheck shell=bash disable=SC1090,SC2016,SC2034,SC2154
# Restores a session, and arranges for it to be saved. It runs in bash, dash and BusyBox's sh.
# The input is in variables, so that "pkill -f" in a script does not match the shell itself.
exec 2>&1
__rfb_script=$RFB_SESSION_SCRIPT __rfb_save=$RFB_SESSION_SAVE __rfb_definitions=$RFB_SESSION_FUNCTIONS
__rfb_state=${TMPDIR:-/tmp}/.rfb-sessions-1/$RFB_SESSION_FILE __rfb_must_save=$RFB_SESSION_RESET
__rfb_root=$PWD __rfb_path=$PATH
unset RFB_SESSION_ENTER RFB_SESSION_SCRIPT RFB_SESSION_SAVE RFB_SESSION_FUNCTIONS RFB_SESSION_FILE RFB_SESSION_RESET
if [ -z "$__rfb_must_save" ] && [ -f "$__rfb_state" ]; then
	. "$__rfb_state" 2>/dev/null
fi
if [ -n "$__rfb_missing_dir" ]; then
	# In another directory, a script such as "rm -r *" would do damage.
	__rfb_must_save=1 __rfb_script='echo "The script did not run: the session directory $__rfb_missing_dir no longer exists. run_shell resets it to $PWD."; false'
fi

# Prints the state as code. Evaluating it stops after the variables.
__rfb_print_state() {
	if [ -n "$BASH_VERSION" ]; then
		builtin declare -px
		builtin printf 'return\n%s\n' "$PWD"
		builtin shopt -p extglob
		builtin declare -f
		builtin printf '\0'
	else
		export -p
		command printf 'return\n%s\n' "$PWD"
		eval "command type . $__rfb_function_names"
	fi
}

# Sets __rfb_after. A subshell costs bash nearly as much as its start, so where possible it prints
# to the unlinked file of a here-document. Without BASH_COMPAT=50, that is a pipe.
__rfb_capture_state() {
	if [ -n "$BASH_VERSION" ] && [ -z "${BASH_COMPAT+set}" ]; then
		BASH_COMPAT=50
		{
			unset BASH_COMPAT
			[ -f /proc/self/fd/0 ] && __rfb_print_state >>/proc/self/fd/0 && IFS= builtin read -rd '' __rfb_after && return
		} <<-END
			:
		END
		unset BASH_COMPAT
	fi
	__rfb_after=$(__rfb_print_state)
}

# Most scripts change nothing, and then nothing is written.
__rfb_leave() {
	__rfb_status=$?
	set +aeuvx
	[ -n "$__rfb_save" ] || return 0
	__rfb_capture_state
	if [ "$__rfb_after" != "$__rfb_before" ] || [ -n "$__rfb_must_save$__rfb_definitions" ]; then
		(eval "$__rfb_save") || echo "[cannot save the session to $__rfb_state; it keeps its earlier state]"
	fi
	__rfb_save=
}

if [ -n "$__rfb_save" ]; then
	__rfb_capture_state 2>/dev/null
	__rfb_before=$__rfb_after
	trap '{ __rfb_leave; } 2>/dev/null' EXIT
	# Only bash runs the EXIT trap after the SIGTERM of a timeout.
	[ -n "$BASH_VERSION" ] || trap 'exit 143' TERM
fi
