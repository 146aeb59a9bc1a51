#!/usr/bin/env bats
# What the verbs path pins, and what it does at the limits of locked memory and of an adapter.
# shellcheck disable=SC2034,SC2030,SC2031 # traffic.bash reads SERVER and CLIENT

load ../helpers/lab
load ../verbs/traffic

MIB=1048576

# lock_at_most BYTES   As an ordinary user.
lock_at_most() {
	use_ordinary_user
	SDP=(prlimit "--memlock=$1" "${AS_USER[@]}" "${SDP[@]}")
}

pins_rings() { [[ "$(count_resources a mr 'mrlen 262144 ') $(count_resources b mr 'mrlen 262144 ')" == "$1 $1" ]]; }

toggle_bulk() { on b kill -USR1 "$(pid_of client)"; }

server_blames() { [[ $(on a "$BUILD/sdp" stat "$(pid_of server)") == *"resources: "*"$1"* ]]; }

# crowd_with_bulk CONNECTIONS
crowd_with_bulk() {
	local end
	lock_at_most $((8 * MIB))
	SDP+=(LIBSDP_ACK_TIMEOUT=20) # a loaded guest is slow to acknowledge a burst
	start_asking "$1"
	await client "moved to verbs" "$1" 300
	await server "moved to verbs" "$1"
	eventually 60 asking_goes_by_roce 2000
	for end in client server; do
		report "$end: $(pinned_kib $end) KiB pinned by $1"
		(($(pinned_kib $end) <= 32 * $1))
	done
	toggle_bulk
	eventually 60 pins_rings 2
	asking_goes_by_roce 2000
	toggle_bulk
	eventually 60 pins_rings 0
	asking_goes_by_roce 1000
	assert_equal "$(lines_in client 'returned to TCP (resources)') $(lines_in server 'returned to TCP (resources)')" "0 0"
	finish client
}

@test "locked memory: a connection pins its rings only while it carries bulk" { crowd_with_bulk 2; }

# bats test_tags=full
@test "locked memory: within 8 MiB 200 busy connections all move, and a bulk one among them gets its rings" {
	crowd_with_bulk 200
}

# bats test_tags=full
@test "locked memory: within 8 MiB 1,000 connections work, and 200 of them move" {
	lock_at_most $((8 * MIB))
	SDP+=(LIBSDP_ACK_TIMEOUT=20)
	start_asking 1000
	await client "moved to verbs" 200 400
	await client "stays on TCP (resources)" 700 200
	finish client
	eventually 120 holds_nothing a
}

# bats test_tags=full
@test "locked memory: idle connections give theirs to a busy one" {
	lock_at_most $((448 * 1024)) # for 11
	start_asking 12 1
	await server "moved to verbs" 11
	start b busy "${SDP[@]}" "$TRAFFIC" ask "$(address a)" "$PORT" 1 0
	await busy "moved to verbs"
	assert_logged server "returned to TCP (resources)"
	asking_goes_by_roce 1000
	finish busy
}

# bats test_tags=full
@test "locked memory: with no room for a ring, large messages still arrive exact, and lasting bulk returns to TCP" {
	lock_at_most $((256 * 1024))
	copy 100000 3
	start_asking 1
	await client "moved to verbs"
	toggle_bulk
	eventually 60 grep -q 'returned to TCP (resources)' "$WORK/client.log" "$WORK/server.log"
	finish client
}

# bats test_tags=full
@test "locked memory: a rank takes only its share of the adapter's queue pairs" {
	SERVER=(STRICT_MAX_QP=16 MPI_LOCALNRANKS=4)
	start_asking 5 1
	await server "moved to verbs" 3
	await server "stays on TCP (resources)" 2
	assert_equal "$(count_resources a qp 'type RC')" 3
	eventually 60 server_blames "queue pairs"
	await client "stays on TCP" 2
	assert_equal "$(lines_in client "(unreachable)")" 0
	finish client
}
