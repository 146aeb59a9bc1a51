#!/usr/bin/env bats
# The series by program, and the manual's alerts on them.
load helpers/one-host
load helpers/pinger
load helpers/programs
load helpers/manual

scrape() { sdp stat --prometheus --by-program "$WORK/counters" >"$WORK/scrape.prom"; }

# value_is NAME{LABELS} VALUE
value_is() {
	scrape
	grep -qxF "libsdp_program_$1 $2" "$WORK/scrape.prom" || fail "$(grep -F "_${1%%\{*}{" "$WORK/scrape.prom")"
}

@test "closes, fallbacks and resets are counted apart, and no counter falls when a process ends" {
	start_moved_pair
	start_client second 100
	eventually 20 pings_leave_tcp second
	value_is 'moves_total{program="python3"}' 2
	value_is 'moved_connections{program="redis-server",path="shm"}' 2
	stop second
	eventually 10 value_is 'closes_total{program="redis-server"}' 1
	value_is 'moves_total{program="python3"}' 2
	sdp off "$SERVER"
	value_is 'fallbacks_total{program="redis-server",reason="off"}' 1
	value_is 'closes_total{program="redis-server"}' 1
	value_is 'tcp_connections{program="redis-server",reason="off"}' 1
	value_is 'sent_bytes_total{program="redis-server"}' "$(sdp stat --json "$SERVER" | jq '.processes[0].moved_sent')"

	value_is 'resets_total{program="python3",reason="none"}' 0
	start_client required 0 SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=100
	eventually 10 value_is 'resets_total{program="python3",reason="no-peer"}' 1
	promtool check metrics <"$WORK/scrape.prom"
	run -1 grep pid= "$WORK/scrape.prom"
	sdp stat --prometheus | promtool check metrics
}

@test "the counts of a worker that ended between two scrapes are kept" {
	start_nginx 1 1
	start_wrk 600
	wait_for_moves nginx 4
	stop wrk
	kill -HUP "$(pid_of nginx)"
	eventually 30 assert_logged nginx "exited with code 0"
	value_is 'moves_total{program="nginx"}' "$(moves_of nginx)"
	value_is 'moves_total{program="nginx"}' "$(moves_of nginx)"
}

@test "a long pause between scrapes counts nothing twice, and a running program loses no series" {
	start_moved_pair
	value_is 'moves_total{program="redis-server"}' 1
	printf '0 program_resets_total no-peer 3 0 %s\n' redis-server ended >>"$WORK/counters"
	awk -v then=$((EPOCHSECONDS - 7200)) 'NR > 1 && $5 { $5 = then } 1' "$WORK/counters" >"$WORK/aged"
	mv "$WORK/aged" "$WORK/counters"
	value_is 'moves_total{program="redis-server"}' 1
	value_is 'resets_total{program="redis-server",reason="no-peer"}' 3
	run -1 grep 'program="ended"' "$WORK/scrape.prom"
}

@test "a file that holds something else is not taken for the counters" {
	echo precious >"$WORK/counters"
	run -1 scrape
	assert_equal "$(cat "$WORK/counters")" precious
	run -2 sdp stat --by-program "$WORK/other"
}

@test "the manual's alerts are valid, name series that exist, and fire only when they should" {
	cd "$WORK"
	manual_blocks docs/production.md yaml >alerts.yml
	[[ $(promtool check rules alerts.yml) == *"3 rules found"* ]]
	start_moved_pair
	scrape
	grep -o 'libsdp_[a-z_]*' alerts.yml | while read -r name; do grep -q "^$name{" scrape.prom; done
	cat >test.yml <<-'END'
		rule_files: [alerts.yml]
		tests:
		  - interval: 1m
		    input_series:
		      - {series: 'libsdp_program_resets_total{program="ill",reason="none"}', values: 0x30}
		      - {series: 'libsdp_program_resets_total{program="ill",reason="unsettled"}', values: _x25 1x5}
		      - {series: 'libsdp_program_link_failures_total{program="ill"}', values: 0x25 1x5}
		      - {series: 'libsdp_program_fallbacks_total{program="ill",reason="stalled"}', values: 0+10x30}
		      - {series: 'libsdp_program_moves_total{program="ill"}', values: 0+10x30}
		      - {series: 'libsdp_program_resets_total{program="well",reason="unsettled"}', values: 3x30}
		      - {series: 'libsdp_program_link_failures_total{program="well"}', values: 3x30}
		      - {series: 'libsdp_program_fallbacks_total{program="well",reason="off"}', values: 0+99x30}
		      - {series: 'libsdp_program_fallbacks_total{program="well",reason="stalled"}', values: 0+2x30}
		      - {series: 'libsdp_program_moves_total{program="well"}', values: 0+10x30}
		    promql_expr_test:
		      - expr: count by (program) (ALERTS{alertstate="firing"})
		        eval_time: 29m
		        exp_samples: [{labels: '{program="ill"}', value: 3}]
	END
	promtool test rules test.yml
}
