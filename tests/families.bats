#!/usr/bin/env bats
# Programs that open family 27 or 28, and the rewrite to kernel-sdp, against a double (families/module.h).
# shellcheck disable=SC2030,SC2031 # each test has its own $SDP

load helpers/one-host
load families/programs

STREAM=8000000

# passes CASE...
passes() {
	for name; do
		PORT=$((${PORT:-10000} + 1))
		on a "${SDP[@]}" "$BUILD/tests/families" "$PORT" "$name" 2>"$WORK/$name.log" || fail "$name failed" || return
	done
}

load_module() {
	local dealer=MODULE_DEALER=$WORK/dealer
	# shellcheck disable=SC2016
	start a dealer env "$dealer" unshare --net --map-root-user sh -c 'ip link set lo up && exec "$0"' "$BUILD/tests/module_dealer"
	eventually 10 grep -qs dealing "$WORK/dealer.log"
	SDP+=("$dealer" "LD_PRELOAD=$LIBSDP $BUILD/tests/module_double.so")
}

# use_module USE [FIELDS]
use_module() {
	load_module
	use_rules "{ use = \"$1\"; transports = [\"kernel-sdp\"]; ${2:-} }"
}

module_bytes() { NAMESPACE_PID=$(pid_of dealer) tcp_bytes; }

@test "family 27: a stream moves whatever the rules say, however its address is spelt" {
	use_rules '{ use = "tcp"; }'
	for spelling in ipv4 ipv6 ipv4_spelt_27 ipv6_spelt_28 ipv6_on_27; do
		start_counting
		passes "$spelling"
		assert_left_tcp "$STREAM" 99 3>/dev/null
	done
}

@test "family 27: SDP_ZCOPY_THRESH has the module's limits" { passes threshold; }

@test "family 27: what is meant for AF_IB or AF_MPLS gets the kernel's answer" { passes ib_and_mpls; }

@test "family 27: qperf" { qperf_measures 1; }

# bats test_tags=full
@test "family 27: a Java pair" { java_pair_echoes 1000; }

@test "kernel-sdp: without the module family 27 is never opened" {
	use_rules '{ use = "both"; transports = ["kernel-sdp"]; }'
	SDP=(strace -f -A -o "$WORK/calls" -e trace=socket "${SDP[@]}")
	passes client_takes_tcp server_takes_tcp
	assert_logged client_takes_tcp "not on kernel-sdp (no-family)"
	grep -q AF_INET6 "$WORK/calls"
	run -1 grep -E 'AF_IB|AF_MPLS' "$WORK/calls"
}

@test "kernel-sdp: both keeps options, flags, duplicates and epoll registrations" {
	use_module both
	passes client_keeps_all server_keeps_all
	assert_logged client_keeps_all "on kernel-sdp (kernel-family)"
	assert_logged server_keeps_all "on kernel-sdp (kernel-family)"
}

@test "kernel-sdp: sdp keeps them too, and shuns TCP" {
	use_module sdp
	passes client_keeps_all server_keeps_all client_shuns_tcp server_shuns_tcp
}

@test "kernel-sdp: a both client tries the module, then TCP" {
	use_module both
	passes client_prefers_family client_takes_tcp client_is_refused
	assert_logged client_takes_tcp "not on kernel-sdp (no-peer)"
}

@test "kernel-sdp: a non-blocking connect waits for nothing, and shows only its last outcome" {
	use_module both
	passes late_answer late_refusal close_and_fork_while_unanswered
	SDP+=(LIBSDP_MOVE_DEADLINE_MS=200)
	passes no_answer
}

@test "kernel-sdp: a both server listens twice" {
	use_module both
	passes server_listens_twice workers_block_in_accept accept_is_interrupted
}

@test "kernel-sdp: a rule for one address covers a listener on all" {
	use_module sdp 'address = "127.0.0.0/8";'
	passes server_on_every_address
}

@test "kernel-sdp: an unmatched port stays on TCP" {
	use_module both 'ports = "9";'
	passes server_takes_tcp
}

@test "kernel-sdp: with the module, family 27 goes by it" {
	load_module
	start_counting
	passes ipv4_spelt_27 ipv6_on_27
	(($(module_bytes) >= 2 * STREAM && $(tcp_bytes_counted) < 10000))
}

@test "kernel-sdp: under SIMPLE_LIBSDP Redis serves by the module, and a client that lacks it by shm" {
	local without=("${SDP[@]}" SIMPLE_LIBSDP=1) load=(redis-benchmark -p 10000 -c 5 -n 500 -d 4000 -t set -q)
	load_module
	start a redis "${SDP[@]}" SIMPLE_LIBSDP=1 redis-server --port 10000 --save ''
	wait_for_port a 10000
	start_counting
	on b "${SDP[@]}" SIMPLE_LIBSDP=1 "${load[@]}"
	(($(module_bytes) >= 2000000))
	on b "${without[@]}" "${load[@]}"
	(($(module_bytes) < 3000000))
	assert_left_tcp 4000000
}

@test "kernel-sdp: under SIMPLE_LIBSDP a client with the module reaches a server that lacks it, by shm" {
	start a sink "${SDP[@]}" SIMPLE_LIBSDP=1 socat -u TCP-LISTEN:10000 "CREATE:$WORK/copy"
	wait_for_port a 10000
	load_module
	start_counting
	on b "${SDP[@]}" SIMPLE_LIBSDP=1 socat -u "/dev/zero,readbytes=$STREAM" TCP:127.0.0.1:10000
	wait_for_exit sink
	assert_equal "$(stat -c %s "$WORK/copy")" "$STREAM"
	assert_left_tcp "$STREAM"
}
