# shellcheck shell=sh disable=SC2154
# Removes a finished command in a single process, and sends no reply. Argument: ID
sweep_abandoned
# The second operand repeats the removal, in case a late stop created a marker during the first.
exec rm -rf "$_tmp/.rfb-job2-$1" "$_tmp/.rfb-job2-$1"
