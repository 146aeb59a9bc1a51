# Programs that ask for SDP themselves, the same on one host and in the lab. The server runs on a.
# shellcheck disable=SC2154 # bats sets output

# qperf_measures SECONDS
qperf_measures() {
	local port client
	port=$(free_port)
	client=("${SDP[@]}" qperf --listen_port "$port" --time "$1" --verbose_stat --unify_units --precision 12 "$(address a)")
	start a qperf "${SDP[@]}" qperf --listen_port "$port"
	wait_for_port a "$port"
	for name in sdp_lat sdp_bw; do
		start_counting
		on b "${client[@]}" -vvs --msg_size 16K "$name" >"$WORK/$name.log" 2>&1
		assert_logged "$name" "moved to $FAST_PATH"
		assert_left_tcp "$(awk '$1 ~ /recv_bytes$/ { gsub(",", "", $3); sum += $3 } END { printf "%.0f", sum }' "$WORK/$name.log")"
	done
}

# java_pair_echoes ROUNDS   Under rules that say TCP, so only Java's own file can move it.
java_pair_echoes() {
	local port java
	port=$(free_port)
	use_rules '{ use = "tcp"; }'
	printf 'bind * *\nconnect %s/32 1024-*\n' "$(address a)" >"$WORK/java.conf"
	javac -d "$WORK" "$FIXTURES/NioEcho.java"
	java=("${SDP[@]}" java -XX:TieredStopAtLevel=1 "-Dcom.sun.sdp.conf=$WORK/java.conf" -Djava.net.preferIPv4Stack=true -cp "$WORK" NioEcho)
	start a server "${java[@]}" server "$port" "$(address a)" "$1"
	wait_for_port a "$port"
	start_counting
	run -0 --separate-stderr on b "${java[@]}" client "$port" "$(address a)" "$1"
	assert_left_tcp "$output"
}
