# A Redis, clients that ping it when told to, and what `sdp stat` says of them. Load it after one-host.
# shellcheck disable=SC2034,SC2119,SC2120 # the tests use these

sdp() { on a "$BUILD/sdp" "$@"; }

# start_pinged_redis [WORD...]   The words go before the server.
start_pinged_redis() {
	PORT=$(free_port)
	start a redis "${SDP[@]}" "$@" redis-server --port "$PORT" --bind 127.0.0.1 --save ''
	wait_for_port a "$PORT"
	SERVER=$(pid_of redis)
}

# start_client NAME COUNT [WORD...]   Sends PING, of 6 bytes, that often, and later as often as `pings` says.
start_client() {
	mkfifo "$WORK/$1.orders"
	start a "$1" "${SDP[@]}" "${@:3}" python3 "$FIXTURES/pinger.py" "$PORT" "$WORK/$1.orders"
	pings "$1" "$2"
}

pings() {
	local before
	before=$(grep -c '^done' "$WORK/$1.log" || true)
	echo "$2" >"$WORK/$1.orders"
	eventually 30 has_done "$1" $((before + 1))
}

has_done() { (($(grep -c '^done' "$WORK/$1.log") == $2)); }

start_moved_pair() {
	start_pinged_redis
	start_client client 100
	# A handshake goes on only while the program makes socket calls, and a hundred pings may be over too soon.
	eventually 20 pings_leave_tcp
	wait_for_moves client 1
}

# pings_leave_tcp [CLIENT]
# shellcheck disable=SC2120 # `eventually` passes it
pings_leave_tcp() {
	start_counting
	pings "${1:-client}" 1000
	(($(tcp_bytes_counted) == 0))
}

# stat_says PID FILTER
stat_says() {
	local answer
	answer=$(sdp stat --json "$1")
	jq --exit-status ".processes[0] | $2" <<<"$answer" >/dev/null || fail "$answer"
}

# says_under_load PID FILTER   A handshake goes on only while the program makes socket calls.
says_under_load() {
	pings client 100
	stat_says "$@"
}

status_socket() { awk -v name="@libsdp-status/$1/" 'index($8, name) == 1 { print substr($8, 2); exit }' "/proc/$1/net/unix"; }
