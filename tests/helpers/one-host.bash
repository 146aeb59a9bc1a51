# Gives each test a network namespace with only loopback, so that its counters are the test's alone.
# Sides a and b are both that namespace.
# shellcheck source=tests/helpers/common.bash
source "${BASH_SOURCE[0]%/*}/common.bash"

# shellcheck disable=SC2034
FAST_PATH=shm

setup() { one_host_setup; }
teardown() { one_host_teardown; }

one_host_setup() {
	local unshare=(unshare --net) holder
	begin_test "${TMPDIR:-/tmp}"
	((UID == 0)) || unshare+=(--map-current-user --keep-caps)
	# shellcheck disable=SC2016
	exec {holder}< <(exec "${unshare[@]}" sh -c 'ip link set lo up && echo $$ && exec sleep $((3600 + ${BATS_TEST_TIMEOUT:-0}))' 3>&-)
	read -r NAMESPACE_PID <&"$holder" || fail "cannot make a network namespace"
	exec {holder}<&-
	IN_NAMESPACE=(nsenter --target "$NAMESPACE_PID" --net)
	((UID == 0)) || IN_NAMESPACE+=(--user --preserve-credentials)
}

one_host_teardown() {
	end_test
	[[ -z ${NAMESPACE_PID:-} ]] || kill "$NAMESPACE_PID"
}

on() { "${IN_NAMESPACE[@]}" "${@:2}" </dev/null 3>&-; }

# Sets $AS_USER: the words that run a command as an ordinary user, who may be unable to read root's checkout.
use_ordinary_user() {
	AS_USER=(env -C "$WORK")
	((UID == 0)) || return 0
	AS_USER+=(setpriv --reuid nobody --regid nogroup --clear-groups)
	install -m 755 "$LIBSDP" "$WORK/libsdp.so"
	SDP+=("LD_PRELOAD=$WORK/libsdp.so")
}

# start_listener SUBCOMMAND HOST [NAME=VALUE...]   Starts `sdp SUBCOMMAND --listen`, and sets $PORT.
start_listener() {
	PORT=$(free_port a)
	start a listener env "HOME=$WORK" "${@:3}" "$BUILD/sdp" "$1" --listen "$2:$PORT"
	wait_for_port a "$PORT"
}

address() { echo 127.0.0.1; }

start_group() {
	setsid "${IN_NAMESPACE[@]}" "${@:3}" </dev/null &>"$2" &
	echo $!
	disown
}

stop_groups() { "$ROOT/tests/helpers/stop" "${@:2}"; }

tcp_bytes() { awk '$1 == "lo:" { print $3, $2 }' "/proc/$NAMESPACE_PID/net/dev" | tcp_payload_of_packets; }

roce_packets() { echo 0; }

# Shared memory has no counter in the kernel: bytes that arrived without crossing loopback are the proof.
assert_fast_path_carried() { :; }
