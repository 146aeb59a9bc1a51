#!/usr/bin/env bats
# bench/cluster.jq repeats the library's limits, so it is held against the library here.
# bats file_tags=guests,full
# shellcheck disable=SC2034 # traffic.bash reads SERVER

load ../helpers/lab
load ../verbs/traffic

setup_file() { "$ROOT/bench/run" --peers cma --json "$BATS_FILE_TMPDIR/counts.json" lab-counts 3>&-; }

has_queue_pairs() { (($(count_resources a qp 'type RC state RTS') == $1)); }

# assert_model_holds LIMIT OPTION...   One rank with 26 partners, which that limit keeps from all moving.
assert_model_holds() {
	local limit moved
	IFS='|' read -r _ _ _ moved limit _ < <(jq -r -f "$ROOT/bench/cluster.jq" --argjson ranks 1 "${@:2}" \
		"$BATS_FILE_TMPDIR/counts.json" | grep -m 1 '^| 26 ')
	assert_equal "$limit" " $1 "
	start_asking 26
	await server "stays on TCP ("
	eventually 30 has_queue_pairs "$moved"
	sleep 3
	(($(count_resources a qp 'type RC') <= moved))
	eventually 10 has_queue_pairs "$moved"
}

@test "cluster model: as many move as it says under ulimit -l" {
	use_ordinary_user
	SERVER=(prlimit --memlock=$((512 * 1024)) "${AS_USER[@]}")
	assert_model_holds 'ulimit -l' --argjson memlock_kib 512
}

@test "cluster model: and under memory_limit" {
	SERVER=(LIBSDP_MEMORY_LIMIT=8M)
	assert_model_holds memory_limit --argjson memory_gib 0.03125
}

@test "cluster model: and under max_qp" {
	SERVER=(STRICT_MAX_QP=16)
	assert_model_holds max_qp --argjson max_qp 16
}
