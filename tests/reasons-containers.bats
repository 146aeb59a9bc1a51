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

has_two_moved() { sdp_at client stat --json | jq --exit-status '[.processes[0].connections[].path] == ["shm", "shm"]'; }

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

# The first connection stays open, and with it the link.
@test "reason wrong-key: a link between containers moves nothing more under a key that was replaced" {
	local end
	cp -p "$WORK/key" "$WORK/server.key"
	cp -p "$WORK/key" "$WORK/client.key"
	"$BUILD/sdp" keygen "$WORK/new.key"
	start_server "LIBSDP_KEY_FILE=$WORK/server.key"
	start_client "LIBSDP_KEY_FILE=$WORK/client.key"
	is_moved
	tell server 'first = s'
	tell client 'first = s'
	for end in server client; do
		cp "$WORK/new.key" "$WORK/$end.key"
		sleep 1.1 # for which the keys are not read again
		tell client 'connect()'
		[[ $end == client ]] || shows client
	done
	eventually "$PATIENCE" has_two_moved
	moves
}
