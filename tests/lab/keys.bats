#!/usr/bin/env bats
# Between hosts, a connection moves only if both ends hold the same key or both trust hosts.
# shellcheck disable=SC2030,SC2031 # bats sets $output in each test

load ../helpers/lab
load ../helpers/copy

setup() {
	lab_setup
	SDP+=(LIBSDP_TRUST=key LIBSDP_MOVE_AFTER=0 "HOME=$WORK")
	"$BUILD/sdp" keygen "$WORK/key"
	KEY=LIBSDP_KEY_FILE=$WORK/key
}

@test "keys: the same key moves" {
	start_copy "$KEY"
	wait_for_moves sender 1
	wait_for_moves receiver 1
	copy_goes_by_roce
	finish_copy
}

@test "keys: different keys stay on TCP" {
	"$BUILD/sdp" keygen "$WORK/other-key"
	start_receiver "${SDP[@]}" "$KEY"
	start_sender "${SDP[@]}" "LIBSDP_KEY_FILE=$WORK/other-key"
	copy_stays_on_tcp wrong-key
}

# bats test_tags=full,guests
@test "keys: no key stays on TCP" {
	start_copy
	copy_stays_on_tcp no-key
}

# bats test_tags=full
@test "keys: a client that alone trusts hosts stays on TCP" {
	start_receiver "${SDP[@]}" "$KEY"
	start_sender "${SDP[@]}" LIBSDP_TRUST=hosts
	copy_stays_on_tcp trust-differs
}

# bats test_tags=full
@test "keys: a server that alone trusts hosts stays on TCP" {
	start_receiver "${SDP[@]}" LIBSDP_TRUST=hosts
	start_sender "${SDP[@]}" "$KEY"
	copy_stays_on_tcp trust-differs
}

# refused_for_want_of_a_key NAME=VALUE...   An insisting client with those variables, against a server that has the key.
refused_for_want_of_a_key() {
	local port
	port=$(free_port)
	start a server "${SDP[@]}" LIBSDP_TRUST= "$KEY" socat -u "TCP-LISTEN:$port" /dev/null
	wait_for_port a "$port"
	run -1 on b "${SDP[@]}" LIBSDP_TRUST= LIBSDP_LOG_LEVEL=9 "$@" socat -u /dev/zero "TCP:$(address a):$port"
	assert_equal "$(grep -c 'no-key.*sdp keygen.*LIBSDP_TRUST=hosts' <<<"$output")" 1
	eventually 30 grep -q 'no-key.*sdp keygen.*LIBSDP_TRUST=hosts' "$WORK/server.log"
	assert_equal "$(moves_of server)" 0
	stop server
}

# bats test_tags=guests
@test "keys: the old ways need the key too, and one line gives both remedies" {
	echo 'use sdp client * *:*' >"$WORK/old.conf"
	refused_for_want_of_a_key "LIBSDP_CONFIG_FILE=$WORK/old.conf"
	refused_for_want_of_a_key SIMPLE_LIBSDP=1
}
