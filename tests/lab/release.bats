#!/usr/bin/env bats
# The first release at the other end of the fabric, with a key that it made.
load ../helpers/lab
load ../helpers/copy
load ../helpers/release

setup_file() { build_release; }

setup() {
	lab_setup
	"$RELEASE/build/sdp" keygen "$WORK/key"
	SDP+=(LIBSDP_TRUST=key "LIBSDP_KEY_FILE=$WORK/key")
}

@test "release: a copy to it is exact" { copy_with_release receiver; }

@test "release: a copy from it is exact" { copy_with_release sender; }

# bats test_tags=full
@test "release: a copy to it is exact under scm" { copy_with_release receiver LIBSDP_CM=scm; }

# bats test_tags=full
@test "release: a copy from it is exact under scm" { copy_with_release sender LIBSDP_CM=scm; }

# bats test_tags=full
@test "release: its key serves two ends of today" {
	start_copy LIBSDP_MOVE_AFTER=0
	wait_for_moves sender 1
	copy_goes_by_roce
	finish_copy
}
