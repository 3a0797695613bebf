# shellcheck shell=bash
# Builds RFB's real guests (crate rfb-runtime), and starts them as processes on loopback.
# Source it after ../lib.sh.

NEWEST=0.0.4
SHIM=testdata/interop/guests/shim
GUESTS_DIR=$PEERS_DIR/guests

[[ $(uname) == Linux ]] || skip "the guests run only on Linux"

# build_guests VERSION PROGRAM...: put the crate's programs and our shim in $GUESTS_DIR/VERSION/bin.
# The versions share a target directory, so their dependencies are compiled once.
build_guests() {
	local version=$1 dir=$GUESTS_DIR/$1 stamp
	shift
	stamp="$* $(cat "$SHIM/Cargo.toml" "$SHIM/src/main.rs" | cksum)"
	[[ -f $dir/built && $(<"$dir/built") == "$stamp" ]] && return
	need cargo
	mkdir -p "$dir/bin"
	cp -R "$SHIM/src" "$dir"
	sed "s/=VERSION/=$version/" "$SHIM/Cargo.toml" >"$dir/Cargo.toml"
	local cargo=(cargo build --release --manifest-path "$dir/Cargo.toml" --target-dir "$GUESTS_DIR/target" -p zbrt-shim -p rfb-runtime)
	if ! "${cargo[@]}" --bin=zbrt-shim "${@/#/--bin=}" >"$dir/cargo.log" 2>&1; then
		tail -n 20 "$dir/cargo.log" >&2
		grep -q 'could not compile .zbrt-shim' "$dir/cargo.log" && exit 1 # that one is ours
		skip "cargo could not build rfb-runtime $version"
	fi
	(cd "$GUESTS_DIR/target/release" && cp -f zbrt-shim "$@" "$dir/bin")
	echo "$stamp" >"$dir/built"
}

build_guests $NEWEST rfb-runtime rfb-busybox

temp_dir=$(mktemp -d)
guest=
trap 'stop_guest; rm -rf "$temp_dir"' EXIT

stop_guest() {
	[[ -z $guest ]] || { kill "$guest" && wait "$guest"; } 2>/dev/null || true
	guest=
}

# The stock image's programs; echo, true and false are built into the guests.
mkdir "$temp_dir/bare"
for name in sh bash sleep; do
	ln -s "$GUESTS_DIR/$NEWEST/bin/rfb-busybox" "$temp_dir/bare/$name"
done

# A command prefix that makes RFB's small sh /bin/sh, in a private mount namespace.
# shellcheck disable=SC2016
with_minimal_shell=(unshare --map-root-user --mount bash -c 'mount --bind "$0" /bin/sh && exec "$@"' "$temp_dir/bare/sh")

is_listening() {
	if [[ $address == uds:* ]]; then
		[[ -S ${address#uds:} ]]
	else
		(: <>"/dev/tcp/${address/://}") 2>/dev/null
	fi
}

# start_guest VERSION ndjson|zbrt|uds PATH [TOKEN]: sets guest, address and transport.
start_guest() {
	local bin=$GUESTS_DIR/$1/bin home
	home=$(mktemp -d "$temp_dir/XXXX")
	mkdir "$home/workspace" "$home/tmp"
	address=$("$bin/zbrt-shim" free-port) transport=${2/uds/zbrt}
	[[ $2 != uds ]] || address=uds:$home/guest.sock
	local clean=(env --default-signal -i "PATH=$3" "HOME=$home" "TMPDIR=$home/tmp") # "&" would ignore SIGINT
	[[ $3 != "$temp_dir/bare" ]] || clean=("${with_minimal_shell[@]}" "${clean[@]}")
	if [[ $transport == zbrt ]]; then
		"${clean[@]}" "$bin/zbrt-shim" "$address" "$home/workspace" &
	else
		# By default the agent would listen on vsock or on every interface.
		"${clean[@]}" "FORKD_AGENT_ADDR=$address" "RFB_AGENT_WORKSPACE=$home/workspace" "FORKD_AGENT_TOKEN=${4-}" \
			"$bin/rfb-runtime" forkd-agent &
	fi
	guest=$!
	for _ in {1..300}; do
		sleep 0.1
		kill -0 "$guest" || break
		is_listening && return
	done
	echo "the $transport guest $1 did not start" >&2
	exit 1
}
