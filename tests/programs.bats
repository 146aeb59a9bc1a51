#!/usr/bin/env bats
# Unmodified programs on one host, under the default rules.
# shellcheck disable=SC2030,SC2031,SC2153,SC2154

load helpers/one-host
load helpers/programs

# talk COMMAND...   Runs a client that checks its answers and prints its bytes, which $output then holds.
talk() {
	wait_for_port a "$PORT"
	start_counting
	run -0 --separate-stderr on b "${SDP[@]}" "$@"
}

echo_pair() {
	choose_endpoint
	start a server "${SDP[@]}" "$@" server "$PORT"
	talk "$@" client "$PORT"
}

@test "shm: the counters see every byte of a pair without the library" {
	SDP=(env)
	echo_pair /usr/bin/python3 "$FIXTURES/asyncio_echo.py"
	assert_stayed_on_tcp "$output"
	(($(tcp_bytes_counted) < output * 101 / 100))
	run ! assert_left_tcp "$output" 3>/dev/null
}

@test "shm: Redis" { redis_serves 100000000; }

@test "shm: Redis saves and feeds a replica under load" { redis_saves_and_replicates 300000000; }

@test "shm: PostgreSQL serves pgbench and a dump" {
	start_postgres "$(by_size 5 10)"
	pgbench_is_right "$(by_size 4000 20000)"
	dump_is_right
}

@test "shm: nginx serves wrk" { nginx_serves_wrk "$(by_size 1 3)"; }

# bats test_tags=full
@test "shm: nginx serves curl" { nginx_serves_curl 200000000; }

# bats test_tags=full
@test "shm: nginx goes through a reload and a binary upgrade under load" { nginx_reloads_and_upgrades 100000000 4; }

@test "shm: memcached" {
	choose_endpoint
	use_ordinary_user
	start a memcached "${AS_USER[@]}" "${SDP[@]}" memcached -l "$HOST" -p "$PORT" -t 2
	talk /usr/bin/python3 "$FIXTURES/memcached_client.py" "$PORT"
	assert_left_tcp "$output"
}

@test "shm: a Python asyncio pair" {
	echo_pair /usr/bin/python3 "$FIXTURES/asyncio_echo.py"
	assert_left_tcp "$output"
}

# bats test_tags=full
@test "shm: a Java NIO pair" {
	echo_pair java "$FIXTURES/NioEcho.java"
	assert_left_tcp "$output"
}

# Whether libuv uses io_uring depends on its version and on the kernel.
# bats test_tags=full
@test "shm: a Node.js pair moves unless it uses io_uring" {
	echo_pair node "$FIXTURES/echo.js"
	if [[ $(readlink "/proc/$(pid_of server)"/fd/*) == *io_uring* ]]; then
		assert_stayed_on_tcp "$output"
		assert_logged server "stays on TCP (io-uring)"
	else
		assert_left_tcp "$output"
	fi
}

# bats test_tags=full
@test "shm: a Node.js pair that is denied io_uring" {
	SDP+=(LIBSDP_DENY_IO_URING=true)
	echo_pair node "$FIXTURES/echo.js"
	assert_left_tcp "$output"
}
