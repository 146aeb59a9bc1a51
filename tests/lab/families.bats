#!/usr/bin/env bats
# What users of OFED's libsdp rely on, between two hosts; and the rewrite to the kernel's own SMC.
# shellcheck disable=SC2030,SC2031 # each test has its own $SDP

load ../helpers/lab
load ../helpers/programs
load ../helpers/copy
load ../families/programs

TRACING=/sys/kernel/tracing

# With no word on trust, so the old ways use the key.
setup() {
	lab_setup
	"$BUILD/sdp" keygen "$WORK/key"
	SDP+=(LIBSDP_TRUST= "LIBSDP_KEY_FILE=$WORK/key")
	choose_endpoint
}

# redis_takes PORT [WORD...]   Writes $LOAD bytes, by a client that runs behind those words.
LOAD=2000000
redis_takes() {
	start_counting
	on b "${@:2}" redis-benchmark -h "$HOST" -p "$1" -c 2 -n 250 -d $((LOAD / 250)) -t set --csv &>>"$WORK/load.log"
	assert_equal "$(on b "${@:2}" redis-cli -h "$HOST" -p "$1" getdel key:__rand_int__ 2>>"$WORK/load.log" | wc -c)" $((LOAD / 250 + 1))
}

use_smc() {
	"$LAB" smc
	use_rules "{ use = \"both\"; address = \"$1\"; ports = \"$PORT\"; transports = [\"smc\"]; }"
}

# pins SIZE THRESHOLD   Sends blocks of that size, and prints how often the kernel pinned one for the adapter.
pins() {
	on b sh -c "echo >$TRACING/trace"
	on b "${SDP[@]}" python3 -IS -c "
import socket
sender = socket.socket(socket.AF_INET, fileno=socket.socket(27).detach())
if $2 >= 0: sender.setsockopt(socket.SOL_TCP, 80, $2)
sender.connect(('$HOST', $PORT))
for _ in range(1000000 // $1): sender.sendall(bytes($1))" || return
	on b cat "$TRACING/trace" | awk -v size="size=$1" '$NF == size { count++ } END { print count + 0 }'
}

@test "family 27: qperf runs sdp_lat and sdp_bw over RoCE with no rules file" { qperf_measures 2; }

# bats test_tags=full
@test "family 27: a Java pair talks over RoCE" { java_pair_echoes 200; }

# bats test_tags=full,guests
@test "family 27: SDP_ZCOPY_THRESH decides which sends are not copied" {
	SDP+=(LIBSDP_ZCOPY_THRESHOLD=64K)
	on b sh -c "mountpoint -q $TRACING || mount -t tracefs none $TRACING
		grep -q pin $TRACING/kprobe_events || echo 'p:pin ib_umem_get size=\$arg3:u64' >>$TRACING/kprobe_events
		echo 1 >$TRACING/events/kprobes/pin/enable"
	start a sink "${SDP[@]}" SIMPLE_LIBSDP=1 python3 -IS -c "
import socket
listener = socket.create_server(('', $PORT))
while True: listener.accept()[0].makefile('rb').read()"
	wait_for_port a "$PORT"
	assert_equal "$(pins 20000 -1)" 0
	(($(pins 20000 8192) > 0))
	(($(pins 100000 -1) > 0))
	assert_equal "$(pins 100000 0)" 0
	on b sh -c "echo 0 >$TRACING/events/kprobes/pin/enable"
}

# bats test_tags=full
@test "old ways: Redis is on RoCE at the port that an old-style file names, and on TCP at another" {
	printf 'use sdp server redis-server *:%s\nuse sdp client * %s:%s\n' "$PORT" "$HOST" "$PORT" >"$WORK/old.conf"
	SDP+=("LIBSDP_CONFIG_FILE=$WORK/old.conf")
	start_redis a named "$PORT"
	redis_takes "$PORT" "${SDP[@]}"
	assert_left_tcp "$LOAD"
	other=$(free_port)
	start_redis a other "$other"
	redis_takes "$other" "${SDP[@]}"
	assert_stayed_on_tcp "$LOAD"
}

# bats test_tags=full
@test "old ways: Redis is on RoCE under SIMPLE_LIBSDP" {
	SDP+=(SIMPLE_LIBSDP=1)
	start_redis a redis "$PORT"
	redis_takes "$PORT" "${SDP[@]}"
	assert_left_tcp "$LOAD"
}

# bats test_tags=full,guests
@test "smc: socat copies over SMC-R, to a listener on every address" {
	use_smc "$HOST/24"
	start_copy
	copy_goes_by_roce
	finish_copy
	assert_logged sender "on smc (kernel-family)"
	assert_logged receiver "on smc (kernel-family)"
}

# bats test_tags=full,guests
@test "smc: Redis is on SMC-R, a plain client reaches it, and another port stays on TCP" {
	use_smc "$HOST"
	start_redis a redis "$PORT"
	redis_takes "$PORT" "${SDP[@]}"
	assert_left_tcp "$LOAD"
	assert_logged load "on smc (kernel-family)"
	redis_takes "$PORT"
	assert_stayed_on_tcp "$LOAD"
	other=$(free_port)
	start_redis a other "$other"
	redis_takes "$other" "${SDP[@]}"
	assert_stayed_on_tcp "$LOAD"
	assert_logged other "stays on TCP (rule)"
}

# bats test_tags=full,guests
@test "smc: a client reaches a plain server" {
	use_smc "$HOST"
	start_receiver
	start_sender "${SDP[@]}"
	copy_stays_on_tcp
	assert_logged sender "on smc (kernel-family)"
}

# bats test_tags=full,guests
@test "smc: the swap keeps options, flags, duplicates and epoll registrations" {
	"$LAB" smc
	use_rules '{ use = "both"; transports = ["smc"]; }'
	for name in client_keeps_all server_keeps_all client_takes_tcp client_is_refused; do
		on a "${SDP[@]}" "$BUILD/tests/families" "$(free_port)" "$name"
	done
}
