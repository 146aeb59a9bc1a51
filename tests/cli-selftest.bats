#!/usr/bin/env bats
# `sdp selftest` on one host. tests/lab/selftest.bats has its RDMA side.
# shellcheck disable=SC2016
load helpers/one-host

selftest() { on a env -C "$WORK" "HOME=$WORK" "$BUILD/sdp" selftest "$@"; }

@test "selftest checks and measures shm beside TCP, and its report is what it printed" {
	start_listener selftest 127.0.0.1
	run -0 --separate-stderr selftest "127.0.0.1:$PORT"
	assert_equal "$(<"$WORK/sdp-selftest.txt")" "$output"
	assert_equal "$(grep -c '^shm .* ok$' <<<"$output")" 8
	assert_equal "$(grep -cE '^(tcp|shm) .* [0-9.]+ (us|MB/s)$' <<<"$output")" 6
	[[ ${lines[-1]} == "result     passed" && $output != *127.0.0.1* ]]
}

# bats test_tags=full
@test "selftest fails where a byte is wrong" {
	cc -shared -fPIC -D_GNU_SOURCE "$FIXTURES/wrong_byte.c" -ldl -o "$WORK/wrong.so"
	start_listener selftest 127.0.0.1 "LD_PRELOAD=$WORK/wrong.so"
	run -1 selftest --report "$WORK/a report" "127.0.0.1:$PORT"
	grep -qE '^shm +sends of all sizes +FAILED: the client got wrong bytes' "$WORK/a report"
	grep -qE '^shm +both ways at once +FAILED' "$WORK/a report"
	grep -qE '^shm +hand-over by exec +FAILED: the new reader got wrong bytes' "$WORK/a report"
	grep -qE '^result +FAILED: [0-9] of the checks' "$WORK/a report"
}

# bats test_tags=full
@test "selftest fails where nothing moves, and says why" {
	echo 'rules = ( { use = "tcp"; } );' >"$WORK/rules"
	start_listener selftest 127.0.0.1 "LIBSDP_CONFIG_FILE=$WORK/rules"
	run -1 selftest "127.0.0.1:$PORT"
	grep -qE '^shm +move +not moved: rule at the listener' <<<"$output"
	grep -qE '^result +FAILED: nothing moved' <<<"$output"
}

@test "selftest says what is wrong with its arguments or its listener" {
	start_listener selftest 127.0.0.1
	run -1 selftest --report "$WORK/no/folder" "127.0.0.1:$PORT"
	[[ $output == *"cannot write $WORK/no/folder: No such file"* ]]
	run -2 selftest --listen --report file "127.0.0.1:$PORT"
	run -2 selftest
	stop listener
	run -1 selftest "127.0.0.1:$PORT"
	[[ $output == *'start `sdp selftest --listen` there'* ]]
	start a other socat "TCP-LISTEN:$PORT,reuseaddr,bind=127.0.0.1" SYSTEM:'echo something else'
	wait_for_port a "$PORT"
	run -1 selftest "127.0.0.1:$PORT"
	[[ $output == *'is no `sdp selftest --listen`'* && ! -e $WORK/sdp-selftest.txt ]]
}
