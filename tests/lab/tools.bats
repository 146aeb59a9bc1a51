#!/usr/bin/env bats
# The tools over RDMA, and what needs several users or a real root.
# shellcheck disable=SC2016
load ../helpers/lab
load ../helpers/manual

# start_listener [NAME=VALUE...]
start_listener() {
	TARGET=$(address a):$(free_port a)
	start a listener env "$@" "$BUILD/sdp" ping --listen "$TARGET"
	wait_for_port a "${TARGET##*:}"
}

@test "ping tries each manager between hosts, and stat counts what crossed" {
	start_listener LIBSDP_TRUST=hosts
	start_counting
	run -0 on b env LIBSDP_TRUST=hosts "$BUILD/sdp" ping "$TARGET"
	[[ ${lines[1]} == "shm        no: no-path"* ]]
	assert_equal "$(awk '/MB\/s, on / { print $1 }' <<<"$output" | xargs)" "verbs/cma verbs/scm verbs/ucm"
	run -0 on a "$BUILD/sdp" stat --json "$(pid_of listener)"
	jq --exit-status '.processes[0] | .moves >= 3 and .moved_received >= 3 * 1048576' <<<"$output"
	assert_fast_path_carried "$(jq '.processes[0].moved_received' <<<"$output")"
}

# bats test_tags=full
@test "ping names a wrong key" {
	on_both "$BUILD/sdp" keygen "/tmp/${WORK##*/}.key"
	start_listener "LIBSDP_KEY_FILE=/tmp/${WORK##*/}.key"
	run -1 on b env "LIBSDP_KEY_FILE=/tmp/${WORK##*/}.key" "$BUILD/sdp" ping "$TARGET"
	on_both rm "/tmp/${WORK##*/}.key"
	assert_equal "$(grep -c '^verbs/... *no: wrong-key' <<<"$output")" 3
}

# bats test_tags=guests
@test "doctor finds the port, a device that the user cannot open, and too little locked memory" {
	use_ordinary_user
	run -0 on a env LIBSDP_TRUST=hosts "$BUILD/sdp" doctor
	[[ $output == *"port: rxe0:1 is active"* && $output == *"rxe0 opens"* ]]
	run -1 on a unshare --mount sh -c 'mount -t tmpfs none /dev/infiniband; ulimit -l 32; exec "$@"' - \
		"${AS_USER[@]}" "$BUILD/sdp" doctor
	[[ $output == *"problem verbs: "*"/dev/infiniband"* && $output == *"problem memlock: 32.8k bytes"*LimitMEMLOCK* ]]
}

# bats test_tags=guests
@test "only the owner and root get an answer, or can turn a process off; root also in another namespace" {
	use_ordinary_user
	local stranger=(setpriv --reuid 4321 --regid 4321 --clear-groups) inside pid name
	start a listener unshare --net sh -c 'ip link set lo up; exec "$@"' - \
		"${AS_USER[@]}" env LIBSDP_TRUST=hosts "$BUILD/sdp" ping --listen 127.0.0.1:7001
	eventually 60 assert_logged listener listening
	pid=$(pid_of listener)
	inside=(nsenter --target "$pid" --net)
	on a "${inside[@]}" "${AS_USER[@]}" env LIBSDP_TRUST=hosts "$BUILD/sdp" ping 127.0.0.1:7001
	run -1 on a "${inside[@]}" "${stranger[@]}" "$BUILD/sdp" off "$pid"
	[[ $output == *"only its owner and root"* ]]

	# The library's own check, without the command's: the same request from the owner is answered.
	name=$(on a grep -o "libsdp-status/$pid/.*" "/proc/$pid/net/unix")
	local ask=(sh -c 'printf "\1\0\0\0\\$1\0\0\0" | socat -t 10 - "ABSTRACT-CONNECT:$0" 2>/dev/null | wc -c' "$name")
	assert_equal "$(on a "${inside[@]}" "${stranger[@]}" "${ask[@]}" 1)" 0
	assert_equal "$(on a "${inside[@]}" "${AS_USER[@]}" "${ask[@]}" 0 | sed "s/^[1-9].*/an answer/")" "an answer"
	assert_equal "$(on a "$BUILD/sdp" stat --json "$pid" | jq -c '.processes[0] | [.state, .moves]')" '["on",1]'
	on a "${inside[@]}" "${AS_USER[@]}" "$BUILD/sdp" off "$pid"
}

# bats test_tags=guests,full
@test "with the library in /etc/ld.so.preload, logins and ordinary commands work, and connections move" {
	manual_blocks docs/services.md 'sh every-program' >"$WORK/recipe"
	ssh-keygen -q -t ed25519 -N '' -f "$WORK/id"
	cat >"$WORK/session" <<-'END'
		grep -q libsdp.so.1 /proc/self/maps
		/usr/sbin/sshd -D -e -f /dev/null -h "$PWD/id" -p 22 -o "AuthorizedKeysFile=$PWD/id.pub" -o StrictModes=no 2>sshd.log &
		until ss -Hltn | grep -q :22; do sleep 0.2; done
		login="ssh -F /dev/null -i id -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
		$login -q -o KexAlgorithms=curve25519-sha256 user@127.0.0.1 'id -un; grep -l libsdp /proc/self/maps; seq 100000' >said
		head -n 2 said
		gzip <said | gunzip | wc -l
		su user -c 'perl -e "print 6 * 7, qq(\n)"'
		socat -u TCP-LISTEN:7000 - | wc -c &
		until ss -Hltn | grep -q :7000; do sleep 0.2; done
		before=$(awk '$1 == "lo:" { print $2 }' /proc/net/dev)
		socat -u /dev/zero,readbytes=100000000 TCP:127.0.0.1:7000
		wait $!
		[ $(($(awk '$1 == "lo:" { print $2 }' /proc/net/dev) - before)) -lt 50000000 ]
	END
	run -0 on b env -C "$WORK" "$ROOT/tests/lab/container" "$BUILD" unshare --net sh -ec 'ip link set lo up
		sh -e recipe; exec sh -e session'
	assert_equal "${lines[*]}" "user /proc/self/maps 100002 42 100000000"
}
