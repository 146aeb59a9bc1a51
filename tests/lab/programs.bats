#!/usr/bin/env bats
# Unmodified programs between two hosts.

load ../helpers/lab
load ../helpers/programs
load ../helpers/copy

# Emulated, a move takes as long as TCP needs for a short run. So short runs insist, and long ones are paced.
clients_insist() { use_rules '{ use = "sdp"; role = "client"; }, { use = "both"; }'; }

iperf3_measures() {
	choose_endpoint
	start a iperf3 "${SDP[@]}" iperf3 --server --one-off --bind "$HOST" --port "$PORT"
	wait_for_port a "$PORT"
	start_counting
	on b "${SDP[@]}" iperf3 --client "$HOST" --port "$PORT" --json "$@" >"$WORK/result.log"
	jq -e '.error == null and .end.sum_received.bytes > .end.sum_sent.bytes / 2' "$WORK/result.log"
	assert_left_tcp "$(jq .end.sum_received.bytes "$WORK/result.log")"
}

@test "verbs: Redis" { redis_serves "$(by_size 3000000 10000000)"; }

@test "verbs: iperf3" {
	clients_insist
	iperf3_measures --bytes 20M
}

@test "verbs: nginx with two workers serves curl" {
	clients_insist
	nginx_serves_curl 8000000
}

@test "verbs: socat" {
	start_copy
	wait_for_moves sender 1
	wait_for_moves receiver 1
	WINDOW=$(by_size 2000000 10000000)
	watch_copy
	assert_left_tcp "$WINDOW"
	finish_copy
}

# bats test_tags=full
@test "verbs: a long run of iperf3, reversed, under the default rules" { iperf3_measures --reverse --bitrate 20M --time 25; }

# bats test_tags=full
@test "verbs: a long download from nginx under the default rules" { nginx_serves_curl 50000000 2m; }

# bats test_tags=full
@test "verbs: Redis saves and feeds a replica under load" {
	clients_insist
	redis_saves_and_replicates 20000000
}

# bats test_tags=full
@test "verbs: nginx goes through a reload and a binary upgrade under load" {
	clients_insist
	nginx_reloads_and_upgrades 20000000 20
}

# bats test_tags=full
@test "verbs: PostgreSQL serves pgbench and a dump" {
	clients_insist
	start_postgres 1
	pgbench_is_right 300
	dump_is_right
}
