#!/usr/bin/env bats
# `sdp doctor` and `sdp ping` on one host. tests/lab/tools.bats has their RDMA side.
# shellcheck disable=SC2016,SC2030,SC2031
load helpers/one-host

sdp() { on a env "HOME=$WORK" "$BUILD/sdp" "$@"; }

# assert_finding LEVEL TEXT   Such a line is in $output, and unless it is `ok`, a remedy follows it.
assert_finding() {
	local found
	found=$(grep -A1 -E "^$1 +$2" <<<"$output") || fail "no finding: $1 $2" || return
	[[ $1 == ok || $found == *$'\n        remedy: '?????* ]] || fail "no remedy for: $2"
}

@test "docs/reasons.md is what 'make reasons' writes, and each reason has a meaning and a remedy in plain text" {
	"$BUILD/reasons_page" <"$ROOT/docs/reasons.md" >"$BATS_TEST_TMPDIR/page"
	diff "$ROOT/docs/reasons.md" "$BATS_TEST_TMPDIR/page"
	grep '^| `' "$ROOT/docs/reasons.md" >"$BATS_TEST_TMPDIR/rows"
	run -1 grep -vE '^\| `[a-z-]+` \| [^|]{9,} \| (yes|no) \| [^|]{9,}\. \|$' "$BATS_TEST_TMPDIR/rows"
	run -1 grep -aoE '[a-z]+\.md\b' "$BUILD/sdp"
}

@test "doctor tells keys apart, and shows nothing of them" {
	sdp keygen "$WORK/one" && sdp keygen "$WORK/two" && cp -p "$WORK/one" "$WORK/copy"
	for key in one two copy; do
		LIBSDP_KEY_FILE=$WORK/$key run -0 sdp doctor
		assert_finding ok shm
		[[ $output != *"$(grep -v '^#' "$WORK/$key" | head -c 8)"* ]]
		grep -oE 'fingerprint [0-9a-f]{16}$' <<<"$output" >"$WORK/$key.print"
	done
	cmp "$WORK/one.print" "$WORK/copy.print"
	run -1 cmp "$WORK/one.print" "$WORK/two.print"
}

@test "doctor finds broken rules, a missing key, and a sandbox without netlink" {
	echo 'rules = ( { use = "fast"; } );' >"$WORK/rules.conf"
	LIBSDP_CONFIG_FILE=$WORK/rules.conf LIBSDP_KEY_FILE=$WORK/none run -1 sdp doctor
	assert_finding problem "rules: $WORK/rules.conf:1"
	LIBSDP_KEY_FILE=$WORK/none run sdp doctor
	assert_finding '(note|problem)' "key: connections between hosts stay on TCP"
	# The third socket is the one for netlink.
	run -1 on a strace -o /dev/null -e inject=socket:error=EAFNOSUPPORT:when=3+ "$BUILD/sdp" doctor
	assert_finding problem "shm: the kernel does not say"
}

@test "doctor says why a process lacks the library, or why its connections stay" {
	start a plain sleep 60
	start a lost env "LD_PRELOAD=$WORK/libsdp.so" sleep 60
	start a static busybox sleep 60
	PORT=$(free_port)
	start a redis "${SDP[@]}" LIBSDP_TRANSPORTS=verbs redis-server --port "$PORT" --bind 127.0.0.1 --save ''
	wait_for_port a "$PORT"
	start a client "${SDP[@]}" redis-cli -p "$PORT" -r -1 -i 0.005 ping
	run -1 sdp doctor --pid "$(pid_of plain)"
	assert_finding problem 'library: not loaded$'
	run -1 sdp doctor --pid "$(pid_of lost)"
	assert_finding problem 'library: not loaded, although LD_PRELOAD'
	run -1 sdp doctor --pid "$(pid_of static)"
	assert_finding problem 'library: .* statically linked'
	eventually 20 assert_logged redis no-path
	run -1 sdp doctor --pid "$(pid_of redis)"
	assert_finding ok 'library: loaded'
	assert_finding problem 'connections: 1 on TCP \(no-path\)'
}

# start_python NAME CODE [WORD...]   The words go before Python, which then sleeps.
start_python() {
	start a "$1" "${@:3}" "${SDP[@]}" /usr/bin/python3 -c "import os, resource, socket, time
$2
print('ready', flush=True)
time.sleep(60)"
	eventually 20 assert_logged "$1" ready
}

@test "doctor sees a chroot, a process limit, and a library that was replaced" {
	mkdir "$WORK/jail"
	start_python jailed "os.chroot('$WORK/jail')" unshare --map-root-user
	run -1 sdp doctor --pid "$(pid_of jailed)"
	assert_finding problem "sandbox: it is in a chroot, $WORK/jail, which lacks the /proc"

	use_ordinary_user
	install -m 755 "$LIBSDP" "$WORK/libsdp.so"
	SDP+=("LD_PRELOAD=$WORK/libsdp.so")
	start_python free pass "${AS_USER[@]}"
	start_python limited 'resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))' "${AS_USER[@]}"
	run -1 sdp doctor --pid "$(pid_of limited)"
	assert_finding problem 'sandbox: its process limit is 0'
	run -0 sdp doctor --pid "$(pid_of free)"
	[[ $output != *chroot* && $output != *'process limit'* && $output != *replaced* ]]

	install -m 755 "$LIBSDP" "$WORK/libsdp.so"
	run -0 sdp doctor --pid "$(pid_of free)"
	assert_finding note "library: $WORK/libsdp.so was replaced"

	run -1 on a unshare --map-current-user --keep-caps --mount sh -ec 'mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup
		mkdir pids; echo 5 | tee pids.max pids.current pids/pids.max >pids/pids.current
		LD_PRELOAD=$1 sh -c "\"$0\" doctor --pid \$\$; exit"' "$BUILD/sdp" "$LIBSDP"
	assert_finding problem 'sandbox: the cgroup / is at its process limit of 5'
}

doctor_finds_stall() { sdp doctor --pid "$(pid_of stalled)" | grep -q '(stalled)'; }

@test "doctor takes a stalled connection for no problem" {
	start_python stalled 'listener = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(listener.getsockname())
server = listener.accept()[0]
print("ready", flush=True)
while not os.path.exists("'"$WORK"'/moved"):
    client.send(b"x"), server.recv(1), time.sleep(0.001)
client.sendall(bytes(1 << 28))'
	wait_for_moves stalled 2
	touch "$WORK/moved"
	eventually 20 doctor_finds_stall
	run -0 sdp doctor --pid "$(pid_of stalled)"
	assert_finding note 'connections: . on TCP \(stalled\)'
}

@test "ping measures TCP and shm" {
	start_listener ping '[::1]'
	run -0 sdp ping "[::1]:$PORT"
	[[ ${lines[0]} =~ ^tcp\ +[0-9.]+\ us\ a\ round\ trip,\ [0-9]+\ MB/s$ ]]
	[[ ${lines[1]} =~ ^shm\ +[0-9.]+\ us\ a\ round\ trip,\ [0-9]+\ MB/s$ && ${#lines[@]} == 2 ]]
}

@test "ping names the end and the reason that keep it on TCP" {
	echo 'rules = ( { use = "tcp"; } );' >"$WORK/rules.conf"
	start_listener ping '[::1]' "LIBSDP_CONFIG_FILE=$WORK/rules.conf"
	run -1 sdp ping "[::1]:$PORT"
	[[ ${lines[1]} == "shm        no: rule at the listener: "* && ${lines[2]} == *"remedy: "*"sdp explain"* ]]
	stop listener
	run -1 sdp ping "[::1]:$PORT"
	[[ $output == *"cannot connect: Connection refused"* ]]
	start a other socat "TCP-LISTEN:$PORT,reuseaddr,bind=127.0.0.1" SYSTEM:'echo not a ping listener'
	wait_for_port a "$PORT"
	run -1 sdp ping "127.0.0.1:$PORT"
	[[ $output == *'is no `sdp ping --listen`'* ]]
	run -2 sdp ping 127.0.0.1:65536
}
