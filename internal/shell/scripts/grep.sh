# shellcheck shell=sh
# shellcheck disable=SC2016
# Prints "./NAME:LINE:TEXT". A name that would make this ambiguous is printed
# once as "\0NAME\0", with "LINE:TEXT" after it.
#
# Arguments: PATH TEXT MAX_LINES NEWLINE
check_arguments() {
	require_programs grep
	if [ -f "$1" ]; then
		[ -r "$1" ] || reject_call "$1: Permission denied"
		single=true
	else
		enter_readable_dir "$1"
		single=false
	fi
}

produce_output() {
	if "$single"; then
		printf '\0\0'
		grep -anF -m "$3" -e "$2" "$1"
		return
	fi
	# BusyBox ignores an "-exec +" in parentheses, and find would replace a "{}" in TEXT.
	rfb_text=$2 find . ! -type f \
		-o -path "*[:$4]*" -exec sh -c 'printf "\0%s\0" "$1"; grep -anF -m "$2" -e "$rfb_text" "$1"; true' sh {} "$3" \; \
		-o -exec sh -c 'grep -HanF -m "$0" -e "$rfb_text" "$@"; true' "$3" {} + 2>/dev/null
}
