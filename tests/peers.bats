#!/usr/bin/env bats
# Many connections between the same processes, and the library's share of the descriptors.
# shellcheck disable=SC2016 # the quoted scripts expand their own variables

load helpers/one-host
load helpers/programs
load support/suite

NEEDS=()
((UID != 0)) || NEEDS=(--with root)

# With the default move_after.
peers() { on a "${SDP[@]}" "${SETTINGS[@]}" "$BUILD/tests/peers" run --quiet --path shm "${NEEDS[@]}" "$@"; }

@test "peers: servers of each shape move, and their processes may die, stop and come back" {
	SETTINGS=(LIBSDP_LOG_LEVEL=9 LIBSDP_SPIN_US=0)
	peers --repeat "$(by_size 1 10)" 'servers.*'
	SETTINGS+=(LIBSDP_MOVE_AFTER=0)
	peers --slice "$(by_size 3 1)" --repeat "$(by_size 1 10)" 'servers.*'
}

@test "peers: a child has none, setuid ends them, and idle rings give their pages back" {
	peers --except an_idle_one_expires 'lifetime.*'
}

# bats test_tags=full
@test "peers: an idle one expires" {
	peers an_idle_one_expires
}

@test "peers: one that held a connection gets no other, no later stream, and only its share" {
	peers --role client --repeat "$(by_size 1 10)" 'former.*'
	peers --role server --slice "$(by_size 4 1)" 'former.*'
}

@test "peers: the library keeps to a twentieth of the descriptors, and sdp stat answers at the limit" {
	SETTINGS=("SDP_STAT=((\$('$BUILD/sdp' stat \$PPID | grep -cw shm) >= 900))")
	peers --repeat "$(by_size 1 5)" 'budget.*' 2>"$WORK/log"
}

@test "peers: a poll of many sockets answers as the kernel's does" {
	on_one_side plain peers 'polling.*'
	on_one_side library peers --rounds "$(by_size 200 5000)" 'polling.*'
}

@test "peers: nginx serves 400 clients under ulimit -n 1024, with no error and mostly off TCP" {
	ulimit -Sn 1024
	start_nginx 2000000 1
	start_counting
	# Checking every body would slow wrk down until its connections stall.
	start b wrk "${SDP[@]}" wrk -t 1 -c 400 -d "$(by_size 6 30)" --timeout 30 -s "$FIXTURES/count_bytes.lua" \
		"http://$HOST:$PORT/large"
	wait_for_exit wrk 60
	assert_left_tcp "$(sed -n 's/^bytes received: //p' "$WORK/wrk.log")" 75
	run ! grep -E "Socket errors|Non-2xx" "$WORK/wrk.log"
	run ! grep -E '\[(error|crit|alert|emerg)\]' "$WORK/nginx.log"
}
