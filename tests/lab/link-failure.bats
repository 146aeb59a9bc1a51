#!/usr/bin/env bats
# RDMA fails under a copy by socat. The copy is whole, stalls under 2 s, and goes by RoCE, then TCP, then RoCE again.
# bats file_tags=guests

load ../helpers/lab
load ../helpers/copy

setup() {
	lab_setup
	start_copy
	wait_for_moves sender 1
	wait_for_moves receiver 1
	copy_goes_by_roce
}

teardown() {
	lab_teardown
	repair a b
}

drop() {
	local side
	for side; do drop_roce "$side"; done
}

repair() {
	local side
	for side; do
		restore_roce "$side"
		add_device "$side"
	done
}

copy_moves_again() {
	eventually 60 copy_goes_by_roce
	finish_copy
	assert_logged sender "returned to TCP ("
	report "longest stall: $(<"$WORK/stall") ms"
}

# survives FAILURE SIDE...
survives() {
	"$@"
	copy_goes_by_tcp
	repair "${@:2}"
	copy_moves_again
}

@test "link failure: RoCE is dropped in both directions" { survives drop a b; }

# bats test_tags=full
@test "link failure: RoCE is dropped towards the reader" { survives drop a; }

# bats test_tags=full
@test "link failure: RoCE is dropped towards the writer" { survives drop b; }

# bats test_tags=full
@test "link failure: the reader's device is deleted" { survives delete_device a; }

# bats test_tags=full
@test "link failure: the writer's device is deleted" { survives delete_device b; }

# Outages and pauses of many lengths catch the connection moved, returning, returned and moving.
# bats test_tags=full
@test "link failure: the link flaps twenty times" {
	local flap sides=(a b) lengths=(0 0.3 1 2 0.6)
	start_counting
	for flap in {1..20}; do
		drop "${sides[flap % 2]}"
		sleep "${lengths[flap % 5]}"
		restore_roce "${sides[flap % 2]}"
		sleep "${lengths[flap % 4]}"
	done
	assert_stayed_on_tcp "$WINDOW"
	copy_moves_again
}
