#!/usr/bin/env bats
# What a message costs on the verbs path, counted from outside the library.
# shellcheck disable=SC2034,SC2030,SC2031 # traffic.bash reads SERVER and CLIENT

load ../helpers/lab
load ../verbs/traffic

MIB=1048576

setup() {
	lab_setup
	SDP+=(LIBSDP_ZCOPY_THRESHOLD=64K) # zcopy.bats tests the default
}

teardown() {
	lab_teardown
	[[ -z ${CUT:-} ]] || restore_roce "$CUT"
}

# Of the checking layer's last line.
requests_of() { awk '/^strict: .* requests/ { print $2 }' "$WORK/$1.log"; }
signalled_of() { awk '/^strict: .* requests/ { print $4 }' "$WORK/$1.log"; }

# count_copies WAIT   Sets $COPIED: the larger of the ends' shares, in percent.
count_copies() {
	local count=40
	SDP+=("LD_PRELOAD=$BUILD/tests/verbs_copies.so $LIBSDP")
	copy $MIB $count "$1"
	COPIED=$(awk -v all=$((count * MIB)) '$1 == "copied" { n++; if ($2 > most) most = $2 }
		END { print n == 2 ? int(100 * most / all) : "unknown" }' "$WORK/client.log" "$WORK/server.log")
	report "$COPIED% copied"
	[[ $COPIED != unknown ]]
}

@test "verbs: large sends reach a waiting reader without a copy" {
	count_copies read
	((COPIED < 10))
}

# bats test_tags=full
@test "verbs: a reader that waits in poll or epoll declines zero-copy" {
	local wait
	for wait in poll epoll; do
		count_copies $wait
		((COPIED >= 100))
	done
}

# resume_later NAME   It stays stopped for longer than any zero-copy transfer waits.
resume_later() {
	sleep 1.5
	on "$(side_of "$1")" kill -CONT "$(pid_of "$1")"
}

both_finish() {
	await server ": done"
	await client ": done"
	finish client
	finish server
}

# hasty_reader HOW
hasty_reader() {
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	CLIENT=(STRICT_STOP_AT_OFFER=1)
	start_server hasty-sink $MIB 4 "$1"
	start_counting
	start_client greeted-source $MIB 4
	await client "strict: stopping"
	resume_later client
	await server ": done"
	assert_left_tcp $((4 * MIB))
	both_finish
}

# hasty_writer HOW   A stall may return the connection, so only the bytes before the stop are counted.
hasty_writer() {
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	SERVER=(STRICT_STOP_AT_OFFER=1)
	start_server sink $MIB 30 read
	start_counting
	start_client hasty-source $MIB 30 "$1"
	eventually 60 roce_has_counted 200
	on a kill -STOP "$(pid_of server)"
	resume_later server
	assert_equal "$(lines_in server "strict: stopping")" 0
	both_finish
}

@test "verbs: a receive that must not block does not wait for a writer that stopped in a large send" { hasty_reader mode; }

@test "verbs: a large send that must not block does not wait for a stopped reader" { hasty_writer flag; }

# bats test_tags=full
@test "verbs: nor does a receive with MSG_DONTWAIT" { hasty_reader flag; }

# bats test_tags=full
@test "verbs: nor a receive with a timeout" { hasty_reader timeout; }

# bats test_tags=full
@test "verbs: nor a send with O_NONBLOCK" { hasty_writer mode; }

# bats test_tags=full
@test "verbs: nor a send with a timeout" { hasty_writer timeout; }

# stop_in_zero_copy STOPPED OTHER
stop_in_zero_copy() {
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	start_server sink $MIB 16 read
	start_client source $MIB 16
	await "$1" "strict: stopping"
	resume_later "$1"
	await server ": done"
	await "$2" "returned to TCP (link)"
	both_finish
}

@test "verbs: a blocking send gives zero-copy up when the reader stops in it, and the stream is exact" {
	SERVER=(STRICT_STOP_AT_WRITE=1)
	stop_in_zero_copy server client
}

# bats test_tags=full
@test "verbs: and so does a blocking receive when the writer stops" {
	CLIENT=(STRICT_STOP_AT_WRITE=1)
	stop_in_zero_copy client server
}

# The sink checks every byte. With the cut towards the writer, the reader has more than the writer knows of.
cut_under_zero_copy() {
	CUT=$1
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	start_server sink $((4 * MIB)) 40 read
	start_counting
	start_client source $((4 * MIB)) 40
	eventually 60 roce_has_counted 2000
	drop_roce "$CUT"
	await server ": done"
	assert_logged client "returned to TCP (link)"
	finish client
	finish server
}

# bats test_tags=guests
@test "verbs: zero-copy bytes arrive exact when the link fails towards the writer" { cut_under_zero_copy b; }

# bats test_tags=guests,full
@test "verbs: and when it fails towards the reader" { cut_under_zero_copy a; }

# hand_over_under_cut SIDE   Nobody has noticed the cut, and the server has nothing to send.
hand_over_under_cut() {
	CUT=$1
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	start_server echo
	start_counting_port "$PORT"
	start_client bequeath 500
	await client ": idle"
	assert_left_tcp $((500 * 16))
	drop_roce "$CUT"
	on "$CUT" nft add rule inet sdp_drop input meta l4proto tcp ip length $((20 + 32 + 24)) counter # headers and a marker
	finish client
	assert_logged client "returned to TCP (link)"
	[[ $(on "$CUT" nft list table inet sdp_drop) == *"counter packets "[1-9]* ]] || fail "no marker arrived"
	finish server
}

# bats test_tags=guests
@test "verbs: a child takes an idle connection over while the link loses the peer's answers" { hand_over_under_cut b; }

# bats test_tags=guests,full
@test "verbs: and while it loses the requests" { hand_over_under_cut a; }

# The hello and the verdict get out, and scm has no connection left that could tell the client.
@test "verbs: a move that the peer silently gives up is made again" {
	SDP+=(LIBSDP_CM=scm)
	SERVER=(STRICT_FAIL_AFTER=2)
	start_asking 1
	await server "returned to TCP (link)"
	await client "moved to verbs" 2 30
	asking_goes_by_roce 1000
	finish client
	finish server
}

@test "verbs: with zero-copy off, the counter sees every byte" {
	SDP+=(LIBSDP_ZCOPY_THRESHOLD=0)
	count_copies read
	((COPIED >= 100))
}

@test "verbs: a small message is one work request, rarely signalled, and an idle connection costs nothing" {
	local rounds=2000 side switches
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000 STRICT_REPORT=1)
	start_asking 1 $rounds
	await client ": done"
	(($(pinned_kib server) <= 32))
	sleep 1
	switches=$(on a sh -c "cat /proc/$(pid_of server)/task/*/status | grep ctxt; sleep 1; cat /proc/$(pid_of server)/task/*/status | grep ctxt" |
		awk '{ count[NR] = $2 } END { for (i = 1; i <= NR / 2; i++) sum += count[i + NR / 2] - count[i]; print sum }')
	((switches <= 2)) || fail "an idle server was woken $switches times in a second"
	finish client
	finish server
	for side in client server; do
		report "$side: $(requests_of $side) work requests, $(signalled_of $side) signalled"
		(($(requests_of $side) >= rounds && $(requests_of $side) <= rounds * 105 / 100))
		(($(signalled_of $side) <= rounds / 16))
	done
}

@test "verbs: queues fit the adapter's inline size and interrupt vectors" {
	SDP+=(STRICT_REPORT=1 LIBSDP_CM=ucm) # which has two more completion queues
	copy 100 2000
	assert_logged client "inline 96, queue"
	assert_equal "$(grep 'on vector' "$WORK/client.log" | sort -u | wc -l)" 3
}

@test "verbs: small sends merge, and get out although the writer makes no further call" {
	local count=50000
	SDP+=(STRICT_REPORT=1)
	copy 8 $count
	report "$(requests_of client) work requests for $count sends"
	(($(requests_of client) < count / 2))
}

# bats test_tags=full
@test "verbs: ends with different ring sizes and thresholds agree" {
	SERVER=(LIBSDP_RING_SIZE=4M LIBSDP_ZCOPY_THRESHOLD=512K)
	CLIENT=(LIBSDP_RING_SIZE=128K LIBSDP_ZCOPY_THRESHOLD=4K)
	copy 300000 30
}

# bats test_tags=full
@test "verbs: the checking layer catches each fault that it is there for" {
	on a "$BUILD/tests/verbs_misuse" nothing
	for fault in slots inline scatter overrun bare; do
		run ! on a "$BUILD/tests/verbs_misuse" "$fault"
		[[ $output == *strict:*"${fault%s}"* ]] || fail "$fault: $output"
	done
}

@test "verbs: a stopped writer holds back no more than the merged sends of its burst, until it goes on" {
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	start_server count
	start_counting_port "$PORT"
	start_client burst 28
	await server ": 7 words"
	eventually 30 on b grep -q '^State:.T' "/proc/$(pid_of client)/status"
	on b kill -CONT "$(pid_of client)"
	await server ": 28 words"
	assert_left_tcp $((2028 * 8))
	finish client
}

holds_no_queue_pair() { [[ $(on "$1" rdma resource show qp) != *"type RC"* ]]; }

@test "verbs: a killed parent's queue pairs go, although its forked child lives" {
	local child
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	start_server echo
	start_client orphan 100
	await client ": forked"
	child=$(sed -n 's/.*: forked //p' "$WORK/client.log")
	run ! holds_no_queue_pair b
	on b kill -KILL "$(pid_of client)"
	eventually 10 holds_no_queue_pair b
	on b grep -q '^State:.S' "/proc/$child/status"
}
