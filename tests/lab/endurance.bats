#!/usr/bin/env bats
# `make endurance` runs this for half an hour.
# bats file_tags=guests,full

load ../helpers/lab
load ../support/suite

teardown() {
	stop_cutting
	lab_teardown
}

# Two seconds of every twenty or so, towards one side or the other.
cut_now_and_then() {
	local sides=(a b) side
	for ((tick = 1; ; tick++)); do
		sleep 1
		[[ -e $WORK/cutting ]] || return 0
		((tick % 18 == 0)) || continue
		side=${sides[RANDOM % 2]}
		drop_roce "$side"
		sleep "$((RANDOM % 3)).$((RANDOM % 10))"
		restore_roce "$side"
		echo >>"$WORK/cuts"
	done
}

stop_cutting() {
	rm -f "$WORK/cutting"
	[[ -z ${CUTTER:-} ]] || wait "$CUTTER"
	CUTTER=
}

@test "endurance: mixed load and link cuts on verbs give no wrong byte, no hang and no growth" {
	touch "$WORK/cutting" "$WORK/cuts"
	cut_now_and_then 3>&- &
	CUTTER=$!
	start_counting
	on_two_sides library library endurance --rounds "${ENDURANCE_SECONDS:-40}" --seed "$((RANDOM + 1))" --patience 90 \
		>"$WORK/near.log"
	stop_cutting
	totals=$(grep ' bytes, ' "$WORK/near.log")
	cuts=$(wc -l <"$WORK/cuts")
	report "$totals, $cuts link cuts"
	assert_left_tcp "${totals%% *}" 25
}
