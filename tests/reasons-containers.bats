#!/usr/bin/env bats
# The reasons that arise between containers. See reasons.bats.
# bats file_tags=full
load helpers/containers
load helpers/reasons

teardown() {
	local status=0
	reason_test_was_whole || status=1
	containers_teardown
	return $status
}

@test "reason no-folder: a shared folder" {
	start_pair LIBSDP_SHM_FOLDER=
	shows client
	start_pair
	moves
}

@test "reason no-probe: a firewall that lets UDP through" {
	on a nft 'add table inet t; add chain inet t input { type filter hook input priority 0; }; add rule inet t input meta l4proto udp drop'
	start_pair
	shows client
	on a nft delete table inet t
	moves
}
