#!/usr/bin/env bats
# Many connections and short ones: what the library learns from a destination, and what it does at a limit.
# shellcheck disable=SC2016 # the quoted scripts expand their own arguments
# shellcheck disable=SC2030,SC2031 # each test has its own SDP

load helpers/one-host

PORT=7000
CROWD=(python3 "$FIXTURES/crowd.py" "$PORT")
FOR_FIVE=LIBSDP_MEMORY_LIMIT=44M

# A channel takes a little over 8 MiB, beside which nothing else that the library maps matters.
setup() {
	one_host_setup
	SDP+=(LIBSDP_RING_SIZE=4M)
}

# serve COMMAND...   The words before the server's own.
serve() {
	start a server "$@" "${CROWD[@]}" serve
	wait_for_port a $PORT
}

client() { on a "${SDP[@]}" "${CROWD[@]}" "$@" 2>"$WORK/client.log"; }

# serve_with_mocks SCRIPT   The script mounts them, for the server alone.
serve_with_mocks() { serve unshare --map-root-user --mount sh -ec "$1"'; exec "$@"' - "${SDP[@]}"; }

shown() { on a "$BUILD/sdp" stat --json "$(pid_of server)" | grep -o "\"$1\"" | wc -l; }

server_shows() {
	local moved
	moved=$(shown shm)
	((moved >= ${1%-*} && moved <= ${1#*-} && moved + $(shown "$2") == 12))
}

# expect_limit MOVED REASON   Of twelve busy connections. MOVED may be a range.
expect_limit() {
	start a client "${SDP[@]}" "${CROWD[@]}" keep_busy 12
	eventually 30 server_shows "$@"
}

@test "history: after long connections the next moves at once, whether they have closed or not" {
	serve "${SDP[@]}"
	assert_equal "$(client after_long_ones)" moved
	stop server
	serve "${SDP[@]}"
	assert_equal "$(client after_long_ones 1)" moved
}

@test "history: a move_after that the user has set is obeyed" {
	SDP+=(LIBSDP_MOVE_AFTER=32)
	serve "${SDP[@]}"
	assert_equal "$(client after_long_ones)" stayed
	assert_equal "$(client after_ones_that_end_as_they_move)" moved
}

@test "history: after connections that ended just as they moved, the next moves later" {
	serve "${SDP[@]}"
	assert_equal "$(client after_ones_that_end_as_they_move)" stayed
}

@test "history: a long connection among thousands of short ones moves" {
	serve "${SDP[@]}"
	client long_among_short
}

@test "history: few connections look for a library where there has been none" {
	local attempts
	serve env
	client come_and_go 200 60
	attempts=$(grep -c '(no-peer)' "$WORK/client.log")
	((attempts >= 5 && attempts <= 40)) || fail "$attempts of 200 tried"
}

@test "options: what a listener passes on keeps its connections on TCP, whoever made the listener" {
	local by_exec
	for by_exec in 0 1; do
		start a server "${SDP[@]}" "${CROWD[@]}" serve 2 $by_exec
		wait_for_port a $PORT
		start a client "${SDP[@]}" "${CROWD[@]}" keep_busy 1
		eventually 30 grep -qF '(unusual-option)' "$WORK/server.log"
		assert_equal "$(moves_of server)" 0
		stop client
		stop server
	done
}

@test "limits: memory_limit takes sizes of 64 bits" {
	assert_equal "$("$BUILD/sdp" settings | grep memory_limit)" 'memory_limit = "auto";'
	assert_equal "$(LIBSDP_MEMORY_LIMIT=48G "$BUILD/sdp" settings | grep memory_limit)" 'memory_limit = "51539607552";'
	echo 'memory_limit = "2 TiB";' >"$WORK/rules.conf"
	LIBSDP_CONFIG_FILE=$WORK/rules.conf "$BUILD/sdp" settings | grep -qx 'memory_limit = "2199023255552";'
	for size in 9999999999T 99999999999999999999 -1 1.5G much; do
		LIBSDP_MEMORY_LIMIT=$size run -1 "$BUILD/sdp" check
		[[ $output == *'memory_limit must be auto or a size'* ]]
	done
}

@test "limits: the rings stay within memory_limit, and sdp stat names it for the rest" {
	serve "${SDP[@]}" $FOR_FIVE
	expect_limit 5 memory-limit
	(($(awk '/memfd:libsdp/ { found = 1 } found && /^Size:/ { sum += $2; found = 0 } END { print sum }' \
		"/proc/$(pid_of server)/smaps") <= 44 * 1024))
}

@test "limits: the ranks of a job on one host share memory_limit" {
	local variable
	for variable in OMPI_COMM_WORLD_LOCAL_SIZE=2 'SLURM_STEP_TASKS_PER_NODE=2(x9),1'; do
		serve "${SDP[@]}" $FOR_FIVE "$variable"
		expect_limit 2 memory-limit
		stop client
		stop server
	done
}

@test "limits: by default the rings take a quarter of the cgroup's memory, or of the RAM" {
	serve_with_mocks 'mount -t tmpfs none /sys/fs/cgroup; echo $((112 << 20)) >/sys/fs/cgroup/memory.max'
	expect_limit 3 memory-limit
	stop client
	stop server
	echo 'MemTotal:  147456 kB' >"$WORK/meminfo"
	serve_with_mocks "mount --bind $WORK/meminfo /proc/meminfo"
	expect_limit 4 memory-limit
}

@test "limits: the library takes a quarter of the mappings" {
	echo 160 >"$WORK/count"
	serve_with_mocks "mount --bind $WORK/count /proc/sys/vm/max_map_count"
	expect_limit 6-8 mapping-limit
}

@test "limits: the rings take a quarter of the address space" {
	serve prlimit --as=$((200 << 20)) "${SDP[@]}"
	expect_limit 6 mapping-limit
}

@test "limits: equally busy connections keep their places, and the rest move once there is room" {
	serve "${SDP[@]}" $FOR_FIVE
	client at_the_limit 12 5
}

@test "limits: the slowest connection gives way to a busy one" {
	serve "${SDP[@]}" $FOR_FIVE
	client busy_after_slow 5
	assert_logged server 'returned to TCP (memory-limit)'
}

@test "limits: one process leaves room for another, and its busiest connections get its share" {
	serve "${SDP[@]}" LIBSDP_MEMORY_LIMIT=84M
	expect_limit 9 memory-limit
	client fill 1 1
	stop client
	stop server
	serve "${SDP[@]}" LIBSDP_MEMORY_LIMIT=84M
	client busy_after_slow 9
}

@test "limits: one host does not keep another out, although it is busier" {
	serve "${SDP[@]}" $FOR_FIVE
	client beside_a_greedy_host 5
}
