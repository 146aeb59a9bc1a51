#!/usr/bin/env bats
# Soft-iWARP, the second provider. Its packets are TCP's, so each test proves its path by the program's own socket.
# bats file_tags=guests,full
# shellcheck disable=SC2034,SC2030,SC2031 # traffic.bash and suite.bash read SERVER, CLIENT and SETTINGS

load ../helpers/lab
load ../support/suite
load ../verbs/traffic

setup_file() { "$LAB" provider siw 3>&-; }

teardown() {
	lab_teardown
	on b nft 'add table inet sdp_drop; delete table inet sdp_drop'
}

teardown_file() { "$LAB" provider rxe 3>&-; }

on_iwarp() { on_two_sides library library "$1" --patience 40 "${@:2}"; }

behaviour_as() {
	on_both modprobe tls
	on_iwarp behaviour --with root --with io_uring --with tls --role "$1"
}

assert_socket_received_nothing() {
	run -0 on a ss -Htin state established "sport = :$PORT"
	[[ $output == *mss:* && $output != *bytes_received:* ]] || fail "the server's socket: $output"
}

# copy_by_iwarp SIZE COUNT
copy_by_iwarp() {
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	start_server sink "$1" "$2" read
	start_client source "$1" "$2"
	await server ": done" 1 500
	assert_logged client "by cma: siw0"
	assert_equal "$(lines_in client "returned to TCP")" 0
	assert_socket_received_nothing
	finish client
	finish server
}

@test "iwarp: the behaviour suite passes as the client" { behaviour_as client; }

@test "iwarp: the behaviour suite passes as the server" { behaviour_as server; }

@test "iwarp: random sends arrive exact, both ways at once" { on_iwarp streams --rounds 4 --seed 2 'duplex.*'; }

@test "iwarp: the writer closes or exits right after its last send" { on_iwarp streams --rounds 2 'leaving.*'; }

@test "iwarp: a buffer is reused, unmapped or remapped right after a send" { on_iwarp streams --rounds 4 'buffers.*'; }

@test "iwarp: random calls get the answers of kernel TCP" { on_iwarp streams --repeat 3 'differential.*'; }

@test "iwarp: kill -9 never gives a clean end of file after a gap" { on_iwarp streams --rounds 3000 --repeat 3 'kill.*'; }

@test "iwarp: no wake-up is lost" {
	SETTINGS=(LIBSDP_SPIN_US=0)
	on_iwarp streams --rounds 500 'wake.*'
}

@test "iwarp: three million sends of 8 bytes arrive with no return" { copy_by_iwarp 8 3000000; }

@test "iwarp: large sends arrive by zero-copy" {
	SDP+=(LIBSDP_ZCOPY_THRESHOLD=64K "LD_PRELOAD=$BUILD/tests/verbs_copies.so $LIBSDP")
	copy_by_iwarp 1048576 40
	(($(awk '$1 == "copied" { print $2 }' "$WORK/client.log") < 4 * 1048576))
}

@test "iwarp: a connect that hangs holds up no other connection, and is not repeated meanwhile" {
	start_bystander
	on b nft 'add table inet sdp_drop
		add chain inet sdp_drop input { type filter hook input priority -10; }
		add rule inet sdp_drop input tcp flags == syn drop'
	start_client ask 1 0
	sleep 8
	assert_equal "$(on a ls "/proc/$(pid_of server)/task" | wc -l)" 3 # its own, the service thread, and the connect's
	on b nft delete table inet sdp_drop
	await client "moved to verbs"
	assert_bystander_was_served
	finish client
	finish server
}

@test "iwarp: a client that is stopped before it accepts holds up no other connection" {
	CLIENT=(STRICT_STOP_AT_QUEUE_PAIR=1)
	start_bystander
	start_client ask 1 0
	await client "strict: stopping"
	sleep 5
	on b kill -CONT "$(pid_of client)"
	await client "moved to verbs"
	assert_bystander_was_served
	finish client
	finish server
}

@test "iwarp: a connection moves although the port beside the client's is taken" {
	start_server echo
	start b client "${SDP[@]}" python3 -c 'import socket, sys
neighbour, port = socket.socket(), int(sys.argv[3])
neighbour.bind(("", port ^ 1))
link = socket.create_connection((sys.argv[1], sys.argv[2]), source_address=("", port))
while link.send(b"12345678") == len(link.recv(8, socket.MSG_WAITALL)):
    pass' "$(address a)" "$PORT" "$(free_port b)"
	await client "moved to verbs" 1 60
	assert_logged client "by cma: siw0"
	assert_equal "$(lines_in client ports-differ)" 0
}

@test "iwarp: a service that listens beside the client's port is left alone" {
	start_server echo
	start b client "${SDP[@]}" python3 -c 'import select, socket, sys
port = int(sys.argv[3])
neighbour = socket.create_server(("", port ^ 1))
# The first connection has both ends load their libraries.
for link in (socket.create_connection(sys.argv[1:3], source_address=("", source)) for source in (0, port)):
    received = lambda: link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)[128:]
    before = None
    while before != received():
        before = received()
        link.send(b"12345678")
        link.recv(8, socket.MSG_WAITALL)
print("visitors:", len(select.select([neighbour], [], [], 0)[0]), flush=True)' "$(address a)" "$PORT" "$(free_port b)"
	await client "visitors:" 1 60
	assert_logged client "visitors: 0"
	assert_equal "$(lines_in client "moved to verbs")" 2
}

@test "iwarp: the link outlasts a reader that is stopped" {
	send_to_stopped_reader
	assert_socket_received_nothing
}
