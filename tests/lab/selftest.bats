#!/usr/bin/env bats
# `sdp selftest` between two hosts, as an ordinary user with a key.
# bats file_tags=full

load ../helpers/lab

@test "selftest passes under each manager without root, and its report names no host, address or key" {
	use_ordinary_user
	local port as=("${AS_USER[@]}" env "LIBSDP_KEY_FILE=$WORK/key" LIBSDP_LOG_LEVEL=7 "$BUILD/sdp")
	port=$(free_port a)
	on a "${as[@]}" keygen "$WORK/key"
	start a listener "${as[@]}" selftest --listen "$(address a):$port"
	wait_for_port a "$port"
	start_counting
	on b "${as[@]}" selftest "$(address a):$port" &>"$WORK/client.log"
	cat "$WORK/sdp-selftest.txt"
	assert_fast_path_carried $((3 * 48 * 1048576))
	for manager in cma scm ucm; do
		assert_logged client "by $manager:"
		assert_equal "$(grep -cE "^verbs/$manager .* ok(,.*)?$" "$WORK/sdp-selftest.txt")" 9
	done
	assert_equal "$(grep -cE '^(tcp|verbs/...) .* (us|MB/s)$' "$WORK/sdp-selftest.txt")" 14
	grep -qE '^listener +adapter 0 port 1, ' "$WORK/sdp-selftest.txt"
	run -1 grep -F -e "$(address a)" -e "$(address b)" -e "$(on a uname -n)" -e "$(on b uname -n)" \
		-e "$(tail -n 1 "$WORK/key")" "$WORK/sdp-selftest.txt"
}
