#!/usr/bin/env bats
# The benchmark's own honesty. No speed is judged here.
load helpers/common

bench() { "$ROOT/bench/run" --quick --json "$BATS_TEST_TMPDIR/results.json" "$@" 3>&-; }

json_says() { jq --exit-status "$1" "$BATS_TEST_TMPDIR/results.json"; }

# results LINE...   Samples, with commas for tabs.
results() {
	printf '%s\n' "$@" | tr , '\t' | jq --null-input --raw-input --from-file "$ROOT/bench/results.jq" \
		--slurpfile targets "$ROOT/bench/targets.json" --arg cpu '' --arg kernel '' --arg lab_host '' \
		--argjson rounds 3 --argjson seconds 1 >"$BATS_TEST_TMPDIR/results.json"
}

@test "bench: medians and ratios are held against the floor and the goal" {
	results 'rate,8 B messages,k/s,'{libsdp\,{9000,100,700}\,99,tcp\,{12,8}\,}
	json_says '.rows[0] | .peers.libsdp.median == 700 and .peers.tcp.libsdp_ratio == 70 and (.emulated | not)'
	run -0 jq --raw-output --from-file "$ROOT/bench/table.jq" "$BATS_TEST_TMPDIR/results.json"
	[[ $output == *'libsdp / tcp = 70: floor >= 60 met, goal >= 150 MISSED'* ]]
}

@test "bench: a sample that stayed on TCP fails, and gives no figure" {
	echo 'rules = ( { use = "tcp"; } );' >"$BATS_TEST_TMPDIR/tcp.conf"
	LIBSDP_CONFIG_FILE=$BATS_TEST_TMPDIR/tcp.conf run -1 bench --peers libsdp postgres
	[[ $output == *'went by TCP'* ]]
	json_says '.rows == [] and .failures[0].peer == "libsdp"'
}

@test "bench: a sample that moved gives a figure, with its proof" {
	run -0 bench --peers libsdp,tcp rate
	json_says '.rows[0] | .peers.libsdp.percent_off_tcp >= 90 and .peers.tcp.median > 0 and .targets[0].against == "tcp"'
}
