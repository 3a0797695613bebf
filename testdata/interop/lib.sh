# shellcheck shell=bash
# Shared by the scripts testdata/interop/<name>/run, which start like this:
#
#   . "$(dirname "$0")/../lib.sh"
#   npm_install e2b@2.68.0
#   go test -count=1 -tags interop ./platform/e2b/...
#
# Sourcing it turns on bash's strict mode, moves to the repository root and sets
#   PEER       <name>, from the script's directory
#   PEERS_DIR  where packages are kept (default .peers), made absolute and exported
#   PEER_DIR   $PEERS_DIR/$PEER

set -euo pipefail

PEER=$(basename "$(cd "$(dirname "$0")" && pwd)")
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
PEERS_DIR=${PEERS_DIR:-.peers}
[[ $PEERS_DIR == /* ]] || PEERS_DIR=$PWD/$PEERS_DIR
export PEERS_DIR
PEER_DIR=$PEERS_DIR/$PEER

# skip REASON: exit the script without failing, because the peer cannot run here.
skip() {
	echo "SKIP $PEER: $*"
	exit 0
}

# need PROGRAM...: skip unless each is installed.
need() {
	local program
	for program; do
		command -v "$program" >/dev/null || skip "$program is not installed"
	done
}

# npm_install NAME@VERSION...: install into $PEER_DIR/node_modules, running no package's scripts.
npm_install() {
	need node npm
	install_once npm "$@"
}

# pip_install NAME==VERSION...: install into the virtual environment $PEER_DIR/venv.
pip_install() {
	need python3
	install_once pip "$@"
}

# install_once npm|pip PACKAGE...: the stamp is written last, so an interrupted
# installation or a changed pin installs again.
install_once() {
	local tool=$1 stamp=$PEER_DIR/$1.installed log=$PEER_DIR/$1.log
	shift
	[[ -f $stamp && $(<"$stamp") == "$*" ]] && return
	mkdir -p "$PEER_DIR"
	rm -f "$stamp"
	if ! "fetch_$tool" "$@" >"$log" 2>&1; then
		tail -n 5 "$log" >&2
		skip "$tool could not install $*"
	fi
	echo "$*" >"$stamp"
}

fetch_npm() {
	rm -rf "$PEER_DIR/node_modules" &&
		npm install --prefix "$PEER_DIR" --ignore-scripts --no-save --no-package-lock --no-audit --no-fund "$@"
}

fetch_pip() {
	python3 -m venv --clear "$PEER_DIR/venv" &&
		"$PEER_DIR/venv/bin/python" -m pip install --disable-pip-version-check "$@"
}
