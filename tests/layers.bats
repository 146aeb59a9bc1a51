#!/usr/bin/env bats
# The check that keeps the library's folders in layers.
load helpers/common

setup() {
	cd "$BATS_TEST_TMPDIR" || return
	(cd "$ROOT" && find common conf sdp_core preload -name '*.c') | sed 's/\.c$/.o/' |
		(cd "$BUILD/obj" && xargs cp --parents -t "$BATS_TEST_TMPDIR")
}

# add_file PATH FUNCTION CALLEE
add_file() { echo "void $3(void); void $2(void) { $3(); }" | "${CC:-cc}" -fvisibility=hidden -x c -c - -o "$1.o"; }

check() { find "$PWD" -name '*.o' -exec "$ROOT/scripts/check-layers" "$PWD" {} +; }

@test "layers: the library passes, and a call downwards is allowed" {
	add_file sdp_core/io/added added control_lock
	run -0 check
}

@test "layers: a call upwards fails" {
	add_file sdp_core/stream/added added move_process
	run -1 check
	assert_equal "$output" "sdp_core/stream/added.c calls upwards: move_process in sdp_core/connection/move.c"
}

@test "layers: a file in no layer fails" {
	add_file sdp_core/added added abort
	run -1 check
	assert_equal "$output" "sdp_core/added.c is in no layer"
}

@test "layers: a cycle of five files fails, and one of four does not" {
	for i in 1 2 3 4; do add_file "sdp_core/io/added$i" "added$i" "added$((i % 4 + 1))"; done
	run -0 check
	for i in 4 5; do add_file "sdp_core/io/added$i" "added$i" "added$((i % 5 + 1))"; done
	run -1 check
	[[ $output == "a cycle of 5 files:"* ]]
}
