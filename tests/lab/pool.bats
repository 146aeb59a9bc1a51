#!/usr/bin/env bats
# Queue pairs that one connection leaves to the next.
# shellcheck disable=SC2034,SC2030,SC2031 # traffic.bash reads SERVER and CLIENT

load ../helpers/lab
load ../verbs/traffic

REUSED="by a parked queue pair"

handshakes_of() { lines_in "$1" "port 1 (vendor"; }

hundreds() { lines_in client " connections"; }

# bats test_tags=full
@test "pool: connections of 16 requests, one after another, carry most of their packets by RoCE" {
	local before tcp roce payload
	start_server echo
	start_client redial 0 16
	await client "$REUSED" 10
	await client " connections" $(($(hundreds) + 1))
	start_counting
	before=$(hundreds)
	tcp=$(count tcp | awk '{ sum += $1 } END { print sum }')
	await client " connections" $((before + 2))
	payload=$(tcp_bytes_counted) roce=$(roce_packets_counted)
	tcp=$(($(count tcp | awk '{ sum += $1 } END { print sum }') - tcp))
	report "$roce RoCE packets, and $tcp of TCP with $payload bytes; $(handshakes_of client) handshakes in all"
	((roce > 2 * tcp))
	((payload < 200 * 16 * 16 / 2))
	finish client
	finish server
}

# redial_for COUNT   Until so many more connections have reused a queue pair.
redial_for() { await client "$REUSED" $(($(lines_in client "$REUSED") + $1)); }

# reuses_under MANAGER [SETTING...]
reuses_under() {
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000 "LIBSDP_CM=$1" "${@:2}")
	start_server echo
	start_client redial 0 4
	redial_for 50
	on b kill -USR1 "$(pid_of client)"
	redial_for 20
	finish client
	(($(handshakes_of client) * 4 < $(lines_in client "$REUSED")))
	eventually 30 holds_nothing a
	finish server
}

@test "pool: small and bulk streams stay exact on reused queue pairs, which go when they are idle" { reuses_under cma; }

# bats test_tags=full
@test "pool: and so under scm, with iWARP's way of sending" { reuses_under scm LIBSDP_WRITE_WITH_IMMEDIATE=false; }

two_listen() { (($(on a ss -Hltn "sport = $PORT" | wc -l) == 2)); }

# two_servers_share_a_port [CLIENT'S SETTING...]
two_servers_share_a_port() {
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	CLIENT=("$@")
	start_server echo
	start a other "${SDP[@]}" "$TRAFFIC" echo "$PORT"
	eventually 60 two_listen
	start_counting_port "$PORT"
	start_client redial 40 20
	await client ": done"
	assert_left_tcp $((40 * 20 * 16))
	assert_logged server "moved to verbs"
	assert_logged other "moved to verbs"
	finish client
}

# bats test_tags=full
@test "pool: a claim to the wrong process of a server is followed by a handshake with the right one" {
	two_servers_share_a_port
	assert_logged client "$REUSED"
}

# bats test_tags=full
@test "pool: a parked queue pair gives its place to that handshake" {
	two_servers_share_a_port STRICT_MAX_QP=1
	assert_logged client "a parked queue pair gives way"
}
