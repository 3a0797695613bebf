# shellcheck shell=sh
# Arguments: DIR GLOB
check_arguments() { enter_readable_dir "$1"; }

produce_output() { find . -mindepth 1 -name "$2" -print0 2>/dev/null; }
