#!/usr/bin/env bats
# `make endurance` runs this for half an hour.

load helpers/one-host
load support/suite

@test "endurance: mixed load on shm gives no wrong byte, no hang and no growth" {
	start_counting
	# A child that writes until it is killed sends megabytes by TCP, so the share needs many kills to settle.
	run -0 on_one_side library endurance --rounds "${ENDURANCE_SECONDS:-$(by_size 15 30)}" --seed "$((RANDOM + 1))"
	report "${lines[-2]}"
	assert_left_tcp "${lines[-2]%% *}" 50
}
