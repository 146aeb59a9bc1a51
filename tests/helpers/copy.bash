# A checksummed copy by socat from b to a, which goes on until finish_copy, so that a test can watch and disturb it.

start_receiver() {
	PORT=${PORT:-$(free_port)}
	echo 0 >"$WORK/progress"
	start a receiver python3 -IS "$FIXTURES/paced_copy.py" receive "$WORK" "$@" socat -b 65536 -u "TCP-LISTEN:$PORT" -
	wait_for_port a "$PORT"
}

start_sender() {
	start b sender python3 -IS "$FIXTURES/paced_copy.py" send "$WORK" "$@" socat -b 65536 -t 30 - "TCP:$(address a):$PORT"
	eventually 30 has_copied 1
}

# start_copy [NAME=VALUE...]   With the library at both ends.
start_copy() {
	start_receiver "${SDP[@]}" "$@"
	start_sender "${SDP[@]}" "$@"
}

has_copied() { (($(<"$WORK/progress") >= $1)); }

# Counts while the next $WINDOW bytes arrive.
WINDOW=1000000
watch_copy() {
	start_counting
	eventually 30 has_copied $(($(<"$WORK/progress") + WINDOW))
}

copy_goes_by_roce() { watch_copy && assert_left_tcp "$WINDOW" 3>/dev/null; }

# Some of the window may have been waiting in a buffer when the count began.
copy_goes_by_tcp() { watch_copy && assert_stayed_on_tcp $((WINDOW / 2)); }

finish_copy() {
	local stall
	touch "$WORK/stop"
	eventually 60 test -s "$WORK/sent" -a -s "$WORK/received"
	assert_equal "$(<"$WORK/received")" "$(<"$WORK/sent")"
	[[ $(<"$WORK/sent") == *" 0" ]] || fail "socat failed"
	[[ ! -s $WORK/back ]] || fail "the sender received bytes"
	stall=$(<"$WORK/stall")
	((stall < 2000)) || fail "the copy stalled for $stall ms"
}

# copy_stays_on_tcp [REASON]
copy_stays_on_tcp() {
	[[ -z ${1:-} ]] || eventually 30 grep -qF "stays on TCP ($1)" "$WORK/sender.log" "$WORK/receiver.log"
	copy_goes_by_tcp
	finish_copy
	assert_equal "$(moves_of sender) $(moves_of receiver)" "0 0"
}
