# What tests on one host and tests in the lab share. Load one-host or lab, not this; docs/lab.md lists the functions.
# shellcheck disable=SC2034 # the tests use these
[[ -z ${BATS_VERSION:-} ]] || bats_require_minimum_version 1.5.0

ROOT=$(realpath "${BASH_SOURCE[0]%/*}/../..")
BUILD=$(cd "$ROOT" && realpath -m "${BUILD:-build}")
LIBSDP=$BUILD/libsdp.so
FIXTURES=$ROOT/tests/fixtures
PATH=$PATH:/usr/sbin:/sbin

fail() {
	echo "$*" >&2
	return 1
}

# A line that shows also when the test passes.
report() { echo "# $*" >&3; }

# by_size QUICK FULL
by_size() { if [[ ${SDP_TEST_FULL:-} == 1 ]]; then echo "$2"; else echo "$1"; fi; }

# eventually SECONDS COMMAND...
eventually() {
	local deadline=$((SECONDS + $1))
	shift
	until "$@"; do
		((SECONDS <= deadline)) || fail "timed out waiting for: $*" || return
		sleep 0.05
	done
}

# Sets $WORK, and $SDP: the words that run a command under the library, logging to stderr.
begin_test() {
	WORK=$(mktemp -d "$1/sdp-test.XXXXXX")
	chmod 1777 "$WORK"
	SDP=(env "LD_PRELOAD=$LIBSDP" LIBSDP_LOG_LEVEL=7)
}

# Stops what the test started, and prints the logs, which bats shows only after a failure.
end_test() {
	[[ -d ${WORK:-} ]] || return 0
	local side log
	for side in a b; do
		# shellcheck disable=SC2046
		! compgen -G "$WORK/*.$side.started" >/dev/null || stop_groups "$side" $(cat "$WORK"/*."$side".started)
	done
	for log in "$WORK"/*.log; do
		[[ ! -s $log ]] || tail -v -n 20 "$log"
	done
	rm -rf "$WORK"
}

# start SIDE NAME COMMAND...   In the background, with its output in $WORK/NAME.log.
start() {
	local side=$1 name=$2
	shift 2
	start_group "$side" "$WORK/$name.log" "$@" >"$WORK/$name.$side.started" 3>&-
}

pid_of() { cat "$WORK/$1".?.started; }

side_of() { if [[ -e $WORK/$1.a.started ]]; then echo a; else echo b; fi; }

stop() {
	stop_groups "$(side_of "$1")" "$(pid_of "$1")"
	rm "$WORK/$1".?.started
}

has_exited() { ! on "$(side_of "$1")" grep -qs '^State:.[^Z]' "/proc/$(pid_of "$1")/status"; }

# wait_for_exit NAME [SECONDS]
wait_for_exit() {
	eventually "${2:-60}" has_exited "$1"
	rm "$WORK/$1".?.started
}

# wait_for_port SIDE PORT   Makes no connection, so a server that accepts only one is safe.
wait_for_port() {
	# shellcheck disable=SC2016
	on "$1" timeout 60 sh -c 'until ss -Hltn "sport = :$0" | grep -q .; do sleep 0.1; done' "$2" ||
		fail "nothing listens on port $2 of $1"
}

# Below the ephemeral range, so that no outgoing connection takes it.
free_port() {
	local used port
	used=$(on "${1:-a}" ss -Htan)
	while port=$((10000 + RANDOM % 20000)) && [[ $used == *":$port "* ]]; do :; done
	echo "$port"
}

# Reads "PACKETS BYTES" lines. 52 bytes are the least that IP and TCP with timestamps take, so the sum errs upwards.
tcp_payload_of_packets() { awk '{ sum += $2 - 52 * $1 } END { printf "%.0f\n", sum }'; }

start_counting() {
	TCP_BYTES_BEFORE=$(tcp_bytes)
	ROCE_PACKETS_BEFORE=$(roce_packets)
}

tcp_bytes_counted() { echo $(($(tcp_bytes) - TCP_BYTES_BEFORE)); }

roce_packets_counted() { echo $(($(roce_packets) - ROCE_PACKETS_BEFORE)); }

# assert_left_tcp BYTES [PERCENT]   Of the BYTES or more sent since start_counting, 90% or PERCENT did not go by TCP.
assert_left_tcp() {
	local payload=$1 floor=${2:-90} on_tcp percent
	((payload > 0)) || fail "no payload to judge by" || return
	on_tcp=$(tcp_bytes_counted)
	percent=$((on_tcp < payload ? 100 * (payload - on_tcp) / payload : 0))
	report "$percent% of $payload bytes left TCP"
	((percent >= floor)) || fail "only $percent% of $payload bytes left TCP" || return
	assert_fast_path_carried $((payload * floor / 100))
}

# assert_stayed_on_tcp BYTES
assert_stayed_on_tcp() {
	local on_tcp
	on_tcp=$(tcp_bytes_counted)
	((on_tcp >= $1)) || fail "only $on_tcp of $1 bytes went by TCP"
}

# assert_logged NAME TEXT
assert_logged() { grep -qF -- "$2" "$WORK/$1.log" || fail "$1.log lacks: $2"; }

moves_of() { grep -c "moved to $FAST_PATH" "$WORK/$1.log" || true; }

has_moved() { (($(moves_of "$1") >= $2)); }

# wait_for_moves NAME COUNT
wait_for_moves() { eventually 30 has_moved "$@"; }

# use_rules RULES   From here on $SDP takes these rules.
use_rules() {
	local file
	file=$(mktemp "$WORK/rules.XXXXXX")
	echo "rules = ( $1 );" >"$file"
	chmod 644 "$file"
	SDP+=("LIBSDP_CONFIG_FILE=$file")
}

assert_equal() { [[ $1 == "$2" ]] || fail "got '$1', expected '$2'"; }
