# For tests named "reason CODE: ...", on one host or in the lab. Each must call `shows` and then `moves` or `has_no_remedy`.
# A server on a echoes what a client on b sends, and both run the Python statements that `tell` gives them.

PATIENCE=15
[[ $FAST_PATH == shm ]] || PATIENCE=60

# start_server [WORD...]   The words go before it, and $FIRST holds statements to begin with.
start_server() {
	[[ ! -e $WORK/server.a.started ]] || stop server
	HOST=${HOST:-$(address a)} PORT=$(free_port)
	start_talker a server "$@"
	wait_until_ready server
}

start_client() {
	[[ ! -e $WORK/client.b.started ]] || stop client
	start_talker b client "$@"
	wait_until_ready client
}

start_talker() {
	rm -f "$WORK/$2".{log,orders}
	install -m 644 "$FIXTURES/talker.py" "$WORK/$2.py"
	start "$1" "$2" "${SDP[@]}" "RAW_CALL=$BUILD/tests/raw_call.so" "${@:3}" \
		/usr/bin/python3 -IS "$WORK/$2.py" "$2" "$HOST" "$PORT" "$WORK/$2.orders" "${FIRST:-}"
}

wait_until_ready() { eventually 60 grep -qsx ready "$WORK/$1.log"; }

# start_pair [WORD...]
start_pair() {
	start_server "$@"
	start_client "$@"
}

# tell NAME STATEMENTS   And waits until it has done.
tell() {
	tell_and_go_on "$@"
	eventually 60 test ! -e "$WORK/$1.orders"
}

tell_and_go_on() {
	echo "$2" >"$WORK/next.orders"
	mv "$WORK/next.orders" "$WORK/$1.orders"
}

sdp_at() { on "$(side_of "$1")" "$BUILD/sdp" "${@:2}" "${PID:-$(pid_of "$1")}"; }

# has NAME FILTER   On one of its connections.
has() {
	sdp_at "$1" stat --json >"$WORK/stat.log"
	jq --exit-status "any(.processes[0].connections[]; $2)" "$WORK/stat.log" >/dev/null
}

# shows NAME [PARTICULARS]   The reason in the test's name.
shows() {
	local code=${BATS_TEST_DESCRIPTION#reason }
	eventually "$PATIENCE" has "$1" ".reason == \"${code%%:*}\"${2:+ and .particulars == \"$2\"}"
	touch "$WORK/shown"
}

shows_peer() { eventually "$PATIENCE" has "$1" ".peer_reason == \"$2\""; }

is_moved() { eventually "$PATIENCE" has client ".path == \"$FAST_PATH\" and .moved_sent > 0 and .moved_received > 0"; }

moves() {
	is_moved
	start_counting
	tell client 'ping(100)'
	assert_left_tcp 200000 3>/dev/null
	has_no_remedy
}

has_no_remedy() { [[ -e $WORK/shown ]] && touch "$WORK/finished"; }

# Before the teardown proper.
reason_test_was_whole() { [[ $BATS_TEST_DESCRIPTION != "reason "* || -e $WORK/finished ]]; }
