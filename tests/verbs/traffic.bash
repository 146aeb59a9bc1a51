# Runs tests/verbs/traffic.c between the lab's hosts: the server on a, the client on b. Load helpers/lab first.
# shellcheck disable=SC2154 # $SDP comes from there

TRAFFIC=$BUILD/tests/verbs_traffic

# Variables for one end; $HOST is the server's address, if not a's first.
SERVER=()
CLIENT=()

# start_server COMMAND WORD...
start_server() {
	PORT=$(free_port)
	start a server "${SDP[@]}" "${SERVER[@]}" "$TRAFFIC" "$1" "$PORT" "${@:2}"
	wait_for_port a "$PORT"
}

# start_client COMMAND WORD...
start_client() {
	start b client "${SDP[@]}" "${CLIENT[@]}" "$TRAFFIC" "$1" "${HOST:-$(address a)}" "$PORT" "${@:2}"
}

lines_in() { grep -cF -- "$2" "$WORK/$1.log" || true; }

has_lines() { (($(lines_in "$1" "$2") >= ${3:-1})); }

# await NAME TEXT [COUNT [SECONDS]]
await() { eventually "${4:-90}" has_lines "$1" "$2" "${3:-1}"; }

# finish NAME   Stops it, and checks that it had found nothing wrong.
finish() {
	on "$(side_of "$1")" kill "$(pid_of "$1")"
	wait_for_exit "$1" 120
	assert_logged "$1" ": done"
}

# copy SIZE COUNT [read|poll|epoll]   Under `sdp`, so that every byte waits for the move.
copy() {
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	start_server sink "$1" "$2" "${3:-read}"
	start_counting
	start_client source "$1" "$2"
	await server ": done"
	assert_left_tcp $(($1 * $2))
	finish client
	finish server
}

# Sends more messages than the reader has receives, while nothing there can replace them.
send_to_stopped_reader() {
	SDP+=(SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	start_server count
	start_counting_port "$PORT"
	start_client paced 400
	await client ": idle"
	on a kill -STOP "$(pid_of server)"
	on b kill "$(pid_of client)"
	await client ": done"
	on a kill -CONT "$(pid_of server)"
	await server ": 400 words"
	assert_equal "$(lines_in client "returned to TCP")" 0
}

# The server gets a moved connection whose client watches for delays. It begins after its own move, in which both ends
# wait for the RDMA libraries to load.
start_bystander() {
	SDP+=(LIBSDP_MOVE_AFTER=4)
	start_server echo
	start b bystander "${SDP[@]}" "$TRAFFIC" steady "${HOST:-$(address a)}" "$PORT"
	await bystander "moved to verbs"
	on b kill -USR2 "$(pid_of bystander)"
	await bystander ": timing"
}

assert_bystander_was_served() {
	assert_equal "$(grep -e slow -e 'returned to' "$WORK/bystander.log")" ""
	finish bystander
}

# start_asking CONNECTIONS [ROUNDS]
start_asking() {
	SDP+=(LIBSDP_MOVE_AFTER=0)
	start_server echo
	start_client ask "$1" "${2:-0}"
}

# The round trips go on, with RoCE packets and next to nothing on TCP.
asking_goes_by_roce() {
	start_counting
	eventually 60 roce_has_counted "$1"
	(($(tcp_bytes_counted) < $1 / 10)) || fail "$(tcp_bytes_counted) bytes went by TCP"
}

roce_has_counted() { (($(roce_packets_counted) >= $1)); }

# resources SIDE KIND   The lines of `rdma resource` that are not the kernel's own. The thread that made one may have ended.
resources() { on "$1" rdma resource show "$2" | grep -vF 'comm [' || true; }

# By the kernel's count.
pinned_kib() { on "$(side_of "$1")" cat "/proc/$(pid_of "$1")/status" | awk '$1 == "VmPin:" { print $2 }'; }

holds_nothing() {
	local kind
	for kind in qp cq srq mr cm_id; do
		[[ -z $(resources "$1" $kind) ]] || return
	done
}

count_resources() { resources "$1" "$2" | grep -cF -- "${3:-}" || true; }
