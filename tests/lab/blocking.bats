#!/usr/bin/env bats
# While one handshake waits in the kernel, a server's other connections go on. iwarp.bats has iWARP's waits.
# bats file_tags=guests
# shellcheck disable=SC2034,SC2030,SC2031 # traffic.bash reads SERVER, CLIENT and HOST

load ../helpers/lab
load ../verbs/traffic

teardown() {
	lab_teardown
	on_both sh -c 'ip link set eth0 arp on; ip neighbour flush dev eth0; [ ! -e /sys/class/infiniband/rxe1 ] || rdma link delete rxe1'
}

waits_for_arp() { on a ip neighbour show dev eth0 | grep -qE 'INCOMPLETE|FAILED'; }

# TCP and the bystander use the second wire. The other client has only the first, where its host does not answer ARP.
arp_is_unanswered_under() {
	add_device a 1
	add_device b 1
	on b ip link set eth0 arp off
	on a ip neighbour flush dev eth0
	HOST=$(address a wire2)
	SDP+=(LIBSDP_CM=scm LIBSDP_RDMA_PORTS=rxe1)
	SERVER=("LIBSDP_CM=scm,ucm" "LIBSDP_RDMA_PORTS=rxe0,rxe1")
	CLIENT=("LIBSDP_CM=$1" LIBSDP_RDMA_PORTS=rxe0)
	start_bystander
	start_client ask 1 0
	eventually 30 waits_for_arp
	sleep 3
	assert_bystander_was_served
	finish client
	finish server
}

@test "blocking: a wait for ARP holds up no other connection" { arp_is_unanswered_under scm; }

# bats test_tags=full
@test "blocking: nor does ucm's" { arp_is_unanswered_under ucm; }

# bats test_tags=full
@test "blocking: nor does registering a control block, or the rings for bulk" {
	SDP+=(LIBSDP_CM_TIMEOUT_MS=5000 LIBSDP_ZCOPY_THRESHOLD=0)
	SERVER=("STRICT_SLOW_FILE=$WORK/slow")
	start_bystander
	touch "$WORK/slow"
	start_client ask 1 0
	await client "moved to verbs"
	before=$(pinned_kib server)
	on b kill -USR1 "$(pid_of client)"
	eventually 30 has_pinned_more_than $((before + 200))
	assert_bystander_was_served
	finish client
	finish server
}

# bats test_tags=full
@test "blocking: a child that is forked amid a slow load of the RDMA libraries stays on TCP, and says so" {
	start_server echo
	start b client "${SDP[@]}" STRICT_SLOW_LOAD=1 python3 -c 'import os, socket, sys, time
def ask(seconds):
    link, end = socket.create_connection(sys.argv[1:3]), time.time() + seconds
    while time.time() < end:
        link.send(b"12345678")
        link.recv(8, socket.MSG_WAITALL)
ask(1)
if os.fork() == 0:
    ask(2)
else:
    print("the child ended with", os.wait()[1], flush=True)' "$(address a)" "$PORT"
	await client "the child ended with 0"
	assert_logged client "stays on TCP (no-device)"
}

has_pinned_more_than() { (($(pinned_kib server) > $1)); }
