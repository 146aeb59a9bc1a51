#!/usr/bin/env bats
# Unmodified programs in which more than one process holds a socket, on one host and under the default rules.
# shellcheck disable=SC2016,SC2030,SC2034,SC2031,SC2154

load helpers/one-host
load helpers/programs
load helpers/holders
load helpers/conda
load support/suite

@test "shm: scp copies a file there and back" {
	start_sshd
	scp_copies 100000000
}

# By then the child that sshd forks for the login has given the socket to its own user.
@test "shm: scp moves also if the client is the later to try" {
	start_sshd
	SDP+=(LIBSDP_MOVE_AFTER=100)
	scp_copies 100000000
}

# sshd forks once more, and the parent keeps the socket. Only sshd's own mounts give nobody a shell.
# bats test_tags=full,root
@test "shm: scp copies for a user other than root" {
	sed '/^nobody:/s|[^:]*:[^:]*$|/:/bin/sh|' /etc/passwd >"$WORK/passwd"
	# shellcheck disable=SC2016
	start_sshd unshare --mount sh -c 'mount --bind "$0" /etc/passwd && exec "$@"' "$WORK/passwd"
	scp_copies 100000000 nobody@
}

@test "shm: rsync copies a file to its daemon and back" { rsync_copies 200000000; }

@test "shm: Redis gives a replica a full sync" { redis_syncs_a_replica 200000000; }

# bats test_tags=full
@test "shm: pg_basebackup makes a standby, which follows" {
	start_postgres 10
	basebackup_is_right
	standby_follows 100000
}

# bats test_tags=full
@test "shm: a worker of a Node.js cluster moves the socket that it was passed" {
	SDP+=(LIBSDP_DENY_IO_URING=true)
	choose_endpoint
	start a server "${SDP[@]}" node "$FIXTURES/cluster_echo.js" "$PORT"
	wait_for_port a "$PORT"
	start_counting
	run -0 --separate-stderr on b "${SDP[@]}" node "$FIXTURES/echo.js" client "$PORT"
	assert_left_tcp "$output"
	run ! grep "^libsdp\[$(pid_of server)\].*moved to" "$WORK/server.log"
}

# bats test_tags=full
@test "shm: Java's connections move again after ProcessBuilder.start" {
	choose_endpoint
	# Each spawn leads to a look through the host's processes.
	start a bystanders sh -c 'seq 600 | while read -r _; do sleep 120 & done; echo started; sleep 120'
	eventually 60 grep -qs started "$WORK/bystanders.log"
	start a server "${SDP[@]}" java "$FIXTURES/NioEcho.java" server "$PORT"
	wait_for_port a "$PORT"
	start_counting
	run -0 --separate-stderr on b "${SDP[@]}" java "$FIXTURES/SpawningPool.java" "$PORT"
	[[ $stderr == *"(exec)"* ]]
	assert_left_tcp "$output" 75
}

@test "holders: each obstacle gives its own reason" {
	SETTINGS=(LIBSDP_LOG_LEVEL=7)
	for pair in child_of_a_handler_stays_until_then:signal-handler receiver_moves_once_the_sender_has_closed:passed \
		waits_for_an_orphan_of_system:exec moves_once_a_sandboxed_child_has_gone:shared \
		program_that_keeps_its_standard_input_stays:stdio; do
		run -0 on_one_side library behaviour --role server "${pair%:*}"
		[[ $output == *" TCP (${pair#*:})"* ]] || fail "$pair: $output"
	done
}

# environment_after_exec listener|none PROGRAM SCRIPT   Python runs that with no variables.
environment_after_exec() {
	on a "${SDP[@]}" /usr/bin/python3 -c 'import os, socket, sys
listener = socket.create_server(("127.0.0.1", 0))
listener.set_inheritable(sys.argv[1] == "listener")
os.execve(sys.argv[2], [sys.argv[2], "-c", sys.argv[3]], {})' "$@" | tr '\0' ' '
}

@test "holders: only a server that runs its own file with a listener open gets the library back" {
	local show='print(open("/proc/self/environ").read())'
	assert_equal "$(environment_after_exec listener /usr/bin/python3 "$show" | grep -o 'LD_PRELOAD=[^ ]*\|LIBSDP_LOG_LEVEL=.' | xargs)" \
		"LD_PRELOAD=$LIBSDP LIBSDP_LOG_LEVEL=7"
	assert_equal "$(environment_after_exec none /usr/bin/python3 "$show"; echo end)" $'\nend'
	assert_equal "$(environment_after_exec listener /bin/sh 'cat /proc/$$/environ; echo end')" end
}

# bats test_tags=full,conda
@test "holders: pidfd_spawn, with glibc 2.39" {
	local libraries
	libraries=$(echo "$(conda_install sysroot_linux-64=2.39)"/*/sysroot/lib64)
	for kind in plain library; do
		choose_wrapper "$kind"
		on a "${WRAPPER[@]}" "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$BUILD/tests/behaviour" run \
			--quiet --path "$([[ $kind == plain ]] && echo tcp || echo shm)" --with pidfd_spawn '*pidfd_spawn'
	done
}
