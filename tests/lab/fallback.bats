#!/usr/bin/env bats
# Connections between hosts that cannot move: they work on TCP, or under "sdp" they are reset.

load ../helpers/lab
load ../helpers/copy

teardown() {
	lab_teardown
	[[ -z ${DEVICE_DELETED:-} ]] || add_device b
}

take_device_from_b() {
	DEVICE_DELETED=yes
	delete_device b
}

# request_is_reset END_THAT_INSISTS   Runs a server under $SERVER and curl under $CLIENT.
request_is_reset() {
	local port
	port=$(free_port)
	start a server "${SERVER[@]}" socat -lf /dev/null -u "TCP-LISTEN:$port" "CREATE:$WORK/request"
	wait_for_port a "$port"
	run --separate-stderr on b "${CLIENT[@]}" curl -s --noproxy '*' --max-time 60 "http://$(address a):$port/"
	# As with any early reset, curl may meet it when it checks its connect, when it sends, or when it receives.
	[[ $status == @(7|55|56) ]] || fail "curl exited with $status"
	# shellcheck disable=SC2154
	echo "$stderr" >"$WORK/client.log"
	assert_equal "$(grep -c . "$WORK/$1.log")" 1
	assert_logged "$1" "reset ("
	[[ $1 == server || ! -s $WORK/request ]] || fail "payload went by TCP"
}

insist() {
	use_rules '{ use = "sdp"; }'
	SDP+=(LIBSDP_LOG_LEVEL=9)
}

@test "fallback: a port that no rule matches stays on TCP" {
	PORT=$(free_port)
	use_rules "{ use = \"both\"; ports = \"$((PORT + 1))-65535\"; }"
	start_copy LIBSDP_MOVE_AFTER=0
	copy_stays_on_tcp
}

@test "fallback: a server without the library notices nothing" {
	start_receiver
	start_sender "${SDP[@]}" LIBSDP_MOVE_AFTER=0
	copy_stays_on_tcp
}

# bats test_tags=full
@test "fallback: a client without the library notices nothing" {
	start_receiver "${SDP[@]}" LIBSDP_MOVE_AFTER=0
	start_sender
	copy_stays_on_tcp
}

# bats test_tags=full,guests
@test "fallback: a host without an RDMA device works on TCP" {
	take_device_from_b
	start_copy LIBSDP_MOVE_AFTER=0
	copy_stays_on_tcp
}

@test "fallback: under sdp, a server without the library means a reset and one log line" {
	insist
	SERVER=() CLIENT=("${SDP[@]}")
	request_is_reset client
}

# bats test_tags=full
@test "fallback: under sdp, a client without the library means a reset and one log line" {
	insist
	SERVER=("${SDP[@]}") CLIENT=()
	request_is_reset server
}

# bats test_tags=full,guests
@test "fallback: under sdp, a host without an RDMA device means a reset and one log line" {
	take_device_from_b
	SERVER=("${SDP[@]}")
	insist
	CLIENT=("${SDP[@]}")
	request_is_reset client
}
