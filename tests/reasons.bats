#!/usr/bin/env bats
# Each reason is brought about and seen in `sdp stat`, and its remedy is followed. lab/reasons.bats has those between hosts.
load helpers/one-host
load helpers/reasons
load helpers/release

teardown() {
	local status=0
	reason_test_was_whole || status=1
	one_host_teardown
	return $status
}

write_rules() { echo "$1" >"$WORK/rules.conf"; }

# untested TABLE
untested() {
	sed -nE 's/^REASON\([A-Z_]+, "([^"]+)".*/\1/p' "$1" | grep -vx none |
		grep -vxFf <(sed -nE 's/^@test "reason ([a-z-]+):.*/\1/p' "$ROOT"/tests/{,lab/}reasons*.bats)
}

@test "every reason has a test" {
	assert_equal "$(untested "$ROOT/sdp_core/base/reason_table.h")" ""
	assert_equal "$(untested <(printf 'REASON(%s\n' 'OFF, "off", true' 'NEW, "new-one", true'))" new-one
}

# bats file_tags=full

@test "reason not-busy: a low move_after" {
	start_pair LIBSDP_MOVE_AFTER=1000000000
	shows client
	start_pair LIBSDP_MOVE_AFTER=1
	moves
}

@test "reason rule: a both rule, and a reload" {
	write_rules 'rules = ( { use = "tcp"; } );'
	start_server
	start_client "LIBSDP_CONFIG_FILE=$WORK/rules.conf"
	shows client
	write_rules 'rules = ( { use = "both"; }, { use = "tcp"; } );'
	sdp_at client reload
	tell client 'connect()'
	moves
}

@test "reason bad-rules: a corrected file, and a reload" {
	start_server
	start_client "LIBSDP_CONFIG_FILE=$WORK/rules.conf"
	shows client
	write_rules 'rules = ( { use = "both"; } );'
	sdp_at client reload
	tell client 'connect()'
	moves
}

@test "reason off: sdp on" {
	start_pair
	sdp_at client off
	shows client
	sdp_at client on
	moves
}

@test "reason reloaded: it moves again as the rules allow" {
	write_rules 'rules = ( { use = "both"; } );'
	start_pair "LIBSDP_CONFIG_FILE=$WORK/rules.conf"
	is_moved
	tell client 'busy = False'
	write_rules 'rules = ( { use = "both"; transports = ["verbs"]; } );'
	sdp_at client reload
	shows client
	write_rules 'rules = ( { use = "both"; } );'
	sdp_at client reload
	tell client 'busy = True'
	moves
}

@test "reason meeting: the peer comes" {
	start_server
	kill -STOP "$(pid_of server)"
	start_client SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000
	shows client
	kill -CONT "$(pid_of server)"
	moves
}

@test "reason no-path: shm among the transports" {
	start_pair LIBSDP_TRANSPORTS=verbs
	shows client
	start_pair LIBSDP_TRANSPORTS=verbs,shm
	moves
}

@test "reason no-family: transports without it" {
	start_pair LIBSDP_TRANSPORTS=kernel-sdp
	shows client
	start_pair LIBSDP_TRANSPORTS=shm
	moves
}

@test "reason no-peer: the library at the other end" {
	start_server env -u LD_PRELOAD
	start_client
	shows client
	start_pair
	moves
}

@test "reason declined: the remedy of the peer's reason" {
	start_server
	sdp_at server off
	start_client
	shows client
	shows_peer client off
	sdp_at server on
	moves
}

@test "reason version: the same release" {
	build_release
	start_server "LD_PRELOAD=$RELEASE/build/libsdp.so"
	start_client
	shows client
	start_pair
	moves
}

# bats test_tags=root
@test "reason unproven: the peer stays the user who made its socket" {
	FIRST='os.seteuid(4321)' start_server
	FIRST='os.seteuid(4322); connect(); os.seteuid(0); os.seteuid(4321)' start_client
	shows server
	start_pair
	moves
}

# bats test_tags=root
@test "reason resources: a higher limit on processes" {
	use_ordinary_user
	chmod -t "$WORK"
	start_server
	start_client "${AS_USER[@]}" prlimit --nproc=1:
	shows client "no thread: ulimit -u or pids.max"
	start_client "${AS_USER[@]}"
	moves
}

@test "reason forbidden: a filter that allows the call" {
	local launcher='install_filter(CALL); os.execv(sys.executable, sys.orig_argv[:-1])'
	start_server
	FIRST=${launcher/CALL/'"memfd_create"'} start_client
	shows client memfd_create
	FIRST=${launcher/CALL/'"socket", socket.AF_NETLINK'} start_client
	shows client "socket of AF_NETLINK"
	FIRST=${launcher/CALL/} start_client
	moves
}

@test "reason unseen-io: no raw calls" {
	start_server
	FIRST='connect(); raw("write", s.fileno(), MESSAGE, len(MESSAGE)); receive()' start_client
	shows client
	start_client
	moves
}

@test "reason unseen-wait: a wait that the library sees" {
	start_server
	FIRST='raw("epoll_create1", 0); connect(); s.setblocking(False)' start_client
	shows client
	tell client 's.setblocking(True)'
	moves
}

@test "reason libc-bypass: no RTLD_DEEPBIND" {
	start_server
	FIRST="ctypes.CDLL('$BUILD/tests/plug_in.so', os.RTLD_DEEPBIND)" start_client
	shows client
	FIRST="ctypes.CDLL('$BUILD/tests/plug_in.so')" start_client
	moves
}

@test "reason io-uring: deny_io_uring" {
	local ring='libc.syscall(425, 1, ctypes.create_string_buffer(120))'
	start_server
	FIRST=$ring start_client
	shows client
	FIRST=$ring start_client LIBSDP_DENY_IO_URING=true
	moves
}

@test "reason stdio: it has no remedy" {
	start_pair
	is_moved
	tell client 'libc.fdopen(s.fileno(), b"r")'
	shows client
	has_no_remedy
}

# The shell that connects has no library, and leaves the socket on three numbers.
@test "reason untracked: the program connects by itself" {
	start_server
	SDP=(bash -c "exec 7<>/dev/tcp/$HOST/$PORT 8<&7 <&7; exec \"\$@\"" - "${SDP[@]}")
	FIRST='s = socket.socket(fileno=7)' start_client
	shows client
	assert_equal "$(jq -c '[.processes[0].connections[].peer]' "$WORK/stat.log")" "[\"$HOST:$PORT\"]"
	shows_peer server untracked
	tell client 'connect()'
	moves
}

@test "reason passed: the receiver closes it" {
	start_pair
	is_moved
	tell client 'pair = socket.socketpair(); socket.send_fds(pair[0], [b"x"], [s.fileno()])'
	shows client
	tell client 'os.close(socket.recv_fds(pair[1], 1, 1)[1][0])'
	moves
}

@test "reason signal-handler: the handler returns" {
	start_server
	FIRST='connect(); busy = False' start_client
	tell client 'handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda number: ping(100))
libc.signal(10, handler); libc["raise"](10); busy = False'
	shows client
	tell client 'busy = True'
	moves
}

@test "reason exec: the other program ends" {
	start_pair
	tell client 's.set_inheritable(True); child = os.posix_spawnp("sleep", ["sleep", "60"], {})'
	shows client
	tell client 'os.kill(child, 9); os.wait()'
	moves
}

@test "reason shared: the other process closes it" {
	start_pair
	is_moved
	tell client $'used, go = os.pipe(), os.pipe()\nif not os.fork(): ping(); os.write(used[1], b"x"); os.read(go[0], 1); sys.exit()\nos.read(used[0], 1)'
	shows client
	tell client 'os.write(go[1], b"x"); os.wait()'
	moves
}

@test "reason unusual-call: the program does without" {
	start_pair
	tell client 'select.epoll().register(s, select.EPOLLIN | select.EPOLLEXCLUSIVE)'
	shows client "epoll_ctl with EPOLLEXCLUSIVE"
	[[ $(sdp_at client stat) == *"  unusual-call: epoll_ctl with EPOLLEXCLUSIVE" ]]
	tell client 'connect()'
	moves
}

@test "reason unusual-option: the program does without" {
	start_server
	FIRST='connect(); s.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 2)' start_client
	shows client SO_RCVLOWAT
	assert_logged client "only the kernel serves: SO_RCVLOWAT"
	tell client 'connect()'
	moves
}

@test "reason sandbox: no filter" {
	start_pair
	is_moved
	tell client 'install_filter()'
	shows client
	start_client
	moves
}

@test "under --summary, a process that has confined itself makes no call for the summary" {
	start_server
	start_client "$BUILD/sdp" run --summary --transports shm --
	tell client 'ping(100); install_filter("getsockopt", kills=True); ping(); s.close(); busy = False'
	tell_and_go_on client 'print("alive", flush=True); sys.exit()'
	wait_for_exit client
	assert_logged client alive
	assert_logged client "of 1 connection ends moved"
}

@test "reason closed: it has no remedy" {
	start_pair
	is_moved
	tell client 'busy = False; s.shutdown(socket.SHUT_RD)'
	shows client
	has_no_remedy
}

@test "reason peer: the remedy of the peer's reason" {
	start_pair
	is_moved
	sdp_at server off
	shows client
	shows_peer client off
	sdp_at server on
	moves
}

@test "reason stalled: both ends catch up" {
	start_pair
	is_moved
	tell client 'busy = False'
	tell server 'busy = False'
	tell client 's.sendall(MESSAGE)'
	shows server
	tell server 'busy = True'
	tell client 'receive(); busy = True'
	moves
}

@test "reason protocol: a sound peer" {
	start_pair
	is_moved
	tell client 'busy = False'
	tell server 'busy = False
for line in open("/proc/self/maps"):
    first, last = (int(number, 16) for number in line.split()[0].split("-"))
    if "memfd:" in line and last - first > 1 << 18:
        ctypes.memset(first, 0x71, 4096)'
	tell client 'busy = True'
	shows client
	start_pair
	moves
}

@test "reason descriptor-limit: a higher ulimit -n" {
	start_server
	start_client prlimit --nofile=160:
	shows client
	prlimit --pid "$(pid_of client)" --nofile=1024:
	moves
}

@test "reason memory-limit: a higher memory_limit" {
	start_server
	start_client LIBSDP_MEMORY_LIMIT=256K
	shows client
	start_client LIBSDP_MEMORY_LIMIT=8M
	moves
}

@test "reason mapping-limit: a higher ulimit -v" {
	start_server LIBSDP_RING_SIZE=4M
	start_client LIBSDP_RING_SIZE=4M prlimit --as=33000000:
	shows client "ulimit -v"
	prlimit --pid "$(pid_of client)" --as=unlimited:
	moves
}
