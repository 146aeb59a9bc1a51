#!/usr/bin/env bats
# Between hosts, a connection moves only if both ends hold the same key or both trust hosts.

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
