#!/usr/bin/env bats
# `sdp stat`, `sdp top`, `sdp run --summary` and sdpnetstat, against a Redis in the test's own namespace.
# shellcheck disable=SC2016
load helpers/one-host
load helpers/pinger

@test "stat counts the bytes that left TCP, and keeps them when the connection has ended" {
	start_moved_pair
	local before
	before=$(sdp stat --json "$SERVER" | jq '.processes[0].connections[0]')
	pings_leave_tcp
	stat_says "$SERVER" "$before"' as $before | .program == "redis-server" and .moves == 1 and (.connections[0] |
		.path == "shm" and .reason == null and .role == "server" and .local == "127.0.0.1:'"$PORT"'" and
		.moved_received == $before.moved_received + 6000 and .moved_sent == $before.moved_sent + 7000 and
		.tcp_sent == $before.tcp_sent and (.moved_sent + .tcp_sent) / 7 == (.moved_received + .tcp_received) / 6)'
	run -0 sdp stat
	grep -qE "^  127.0.0.1:$PORT +127.0.0.1:[0-9]+ +shm +- +[0-9.]+k +[0-9.]+k +[0-9]+% +0% +0  -$" <<<"$output"
	run -0 sdp stat --prometheus
	grep -qxF "libsdp_connections{pid=\"$SERVER\",program=\"redis-server\",path=\"shm\",device=\"\",reason=\"\"} 1" <<<"$output"

	stop client
	eventually 10 stat_says "$SERVER" '.connections == [] and .returns == 1'
	stat_says "$SERVER" ".moved_received == $before.moved_received + 6000"
}

@test "stat gives the reason for TCP, and is honest about a process that cannot answer" {
	start_pinged_redis
	start_client plain 100 env -u LD_PRELOAD
	start_client quiet 1 env -u LD_PRELOAD
	eventually 10 stat_says "$SERVER" '[.connections[] | [.reason, .tcp_received]] == [["not-busy", 6], ["no-peer", 600]]'
	assert_equal "$(sdp stat --json | jq -c '[.processes[].pid]')" "[$SERVER]"
	run -1 sdp stat "$(pid_of plain)"
	[[ $output == *"has not loaded the library"* ]]
	kill -STOP "$SERVER"
	stat_says "$SERVER" '.state == "silent"'
	kill -CONT "$SERVER"
}

@test "stat waits for no process of a suspended job" {
	start_moved_pair
	kill -STOP "$SERVER"
	eventually 10 grep -q '^State:.T' "/proc/$SERVER/status"
	on a strace -e trace=poll,ppoll -o "$WORK/polls" "$BUILD/sdp" stat --json "$SERVER" >"$WORK/answer"
	kill -CONT "$SERVER"
	jq --exit-status '.processes[0].state == "silent"' "$WORK/answer"
	run -1 grep Timeout "$WORK/polls"
	stat_says "$SERVER" '.state == "on"'
}

@test "a process without a service thread shows its connections, and its peer shows its reason" {
	echo 'rules = ( { use = "tcp"; program = "redis-server"; }, { use = "both"; } );' >"$WORK/rules.conf"
	start_pinged_redis "LIBSDP_CONFIG_FILE=$WORK/rules.conf"
	start_client client 100
	stat_says "$SERVER" '.state == "dormant" and .moves == 0 and (.connections | length == 1 and (.[0] |
		.reason == "rule" and .local == "127.0.0.1:'"$PORT"'" and .tcp_received == 600 and .tcp_sent == 700))'
	run -1 grep -x libsdp /proc/"$SERVER"/task/*/comm
	eventually 20 says_under_load "$(pid_of client)" '.connections[0] | .reason == "declined" and .peer_reason == "rule"'
	[[ $(sdp stat) == *" declined (peer: rule)"* ]]
	[[ $(sdp doctor --pid "$(pid_of client)") == *"(declined (peer: rule))"* ]]
}

@test "a hostile program name stays one word in every format" {
	start_pinged_redis LIBSDP_MOVE_AFTER=0
	ln -s "$(command -v redis-cli)" "$WORK/"$'a "b\\\n\e[2J\xff'
	start a odd "${SDP[@]}" LIBSDP_MOVE_AFTER=0 "$WORK/"$'a "b\\\n\e[2J\xff' -p "$PORT" blpop nothing 0
	local word='a%20%22b%5C%0A%1B[2J%FF'
	eventually 20 stat_says "$(pid_of odd)" ".program == \"$word\" and .moves == 1"
	for command in "$BUILD/sdp stat" "$BUILD/sdp top --count 1" "$BUILD/sdp stat --prometheus" "$BUILD/sdpnetstat -SnpW" "$BUILD/sdp doctor --pid $(pid_of odd)"; do
		# shellcheck disable=SC2086
		run -0 on a $command
		[[ $output == *"$word"* ]]
		run -1 env LC_ALL=C grep '[^ -~]' <<<"$output"
	done
}

@test "plain stat folds idle processes into one line" {
	start_moved_pair
	for i in 1 2 3; do start a "idle$i" "${SDP[@]}" sleep 60; done
	eventually 10 stat_says "$(pid_of idle3)" '.program == "sleep"'
	run -0 sdp stat
	[[ ${#lines[@]} == 7 && ${lines[6]} == "3 idle, with nothing moved now: 3 sleep" ]]
	[[ $(sdp stat "$(pid_of idle1)") == "$(pid_of idle1) sleep: 0 moved"*"no service thread" ]]
	assert_equal "$(sdp stat --json | jq '.processes | length')" 5
}

@test "top shows rates, not totals, with the busiest first" {
	start_moved_pair
	start a busy "${SDP[@]}" redis-cli -p "$PORT" -r -1 -i 0.001 ping
	wait_for_moves busy 1
	run -0 sdp top --count 1
	[[ ${lines[0]} == *"; processes 3, idle 0; connections 4" ]]
	# The server reads 14 bytes for each 7 that it writes. The first client has sent much, but is quiet now.
	grep -qE "^ *$SERVER +[1-9][0-9.]*k? +[1-9][0-9.]*k? +[0-9]+% +2 +2 on +redis-server$" <<<"${lines[2]}"$'\n'"${lines[3]}"
	[[ ${lines[4]} =~ ^\ *$(pid_of client)\ +0\ +0\ +-\ +1\ +1\ on ]]
	assert_equal "$(awk 'NR > 6 { print ($2 != 0), $NF }' < <(printf '%s\n' "${lines[@]}") | xargs)" "1 shm 1 shm 0 shm 0 shm"
	run -1 sdp top 2000000000
}

@test "top fits the terminal, follows its size, and leaves it as it was" {
	start_moved_pair
	start a crowd redis-benchmark -p "$PORT" -c 30 -I
	eventually 30 stat_says "$SERVER" '.connections | length == 31'
	on a timeout 60 "$BUILD/tests/conf_watch_top" "$BUILD/sdp" top
}

@test "watch prints again, until the process has gone" {
	start_pinged_redis
	start a watch "$BUILD/sdp" stat --json --watch "$SERVER"
	eventually 10 awk 'END { exit NR < 2 }' "$WORK/watch.log"
	stop redis
	wait_for_exit watch 10
	head -n 2 "$WORK/watch.log" | jq --slurp --exit-status "map(.processes[0].pid) == [$SERVER, $SERVER]"
}

@test "silent and garbled askers hold up neither moves nor other askers" {
	start_moved_pair
	local name
	name=$(status_socket "$SERVER")
	for i in {1..10}; do start a "silent$i" socat -u "ABSTRACT-CONNECT:$name" /dev/null; done
	echo 'a request of no version' | "${IN_NAMESPACE[@]}" socat -u - "ABSTRACT-CONNECT:$name"
	start_client second 100
	eventually 20 pings_leave_tcp second
	wait_for_moves second 1
	pings_leave_tcp
	stat_says "$SERVER" '.state == "on" and .moves == 2'
	wait_for_exit silent1 10
}

@test "stat reports a crowd that overflows the socket's buffer" {
	ulimit -n "$(ulimit -Hn)"
	start_moved_pair
	start a crowd redis-benchmark -p "$PORT" -c 2000 -I
	eventually 30 stat_says "$SERVER" '.connections | length == 2001'
}

@test "off returns a busy connection intact, and keeps it and new ones on TCP" {
	start_moved_pair
	echo 20000 >"$WORK/client.orders"
	run -0 sdp off "$SERVER"
	stat_says "$SERVER" '.state == "off" and (.connections[0] | .path == "tcp" and .reason == "off" and .returns == 1)'
	eventually 60 stat_says "$SERVER" '.connections[0] | .moved_received + .tcp_received >= 126600'
	start_counting
	start_client second 2000
	assert_stayed_on_tcp 26000
	stat_says "$SERVER" '.moves == 1 and [.connections[].reason] == ["off", "off"]'
	run -1 has_exited client
}

@test "sdpnetstat tells moved sockets from the rest, in netstat's columns" {
	start_moved_pair
	start_client plain 1 env -u LD_PRELOAD
	run -0 on a "$BUILD/sdpnetstat" -Sn
	assert_equal "$(awk 'NR > 2 { print $1, $6 }' <<<"$output" | xargs)" "sdp ESTABLISHED sdp ESTABLISHED"
	run -0 on a "$BUILD/sdpnetstat" -anp
	grep -qE "^sdp +0 +0 127.0.0.1:$PORT +0.0.0.0:\* +LISTEN +$SERVER/redis-server" <<<"$output"
	assert_equal "$(grep -c '^tcp .* ESTABLISHED' <<<"$output")" 2
	diff <(on a "$BUILD/sdpnetstat" -Stne | sed 's/^sdp/tcp/' | sort) <(on a netstat -tne | sort) -b
	# netstat takes the program's name from its title, which Redis rewrites.
	diff <(on a "$BUILD/sdpnetstat" -ltnp | cut -d/ -f1) <(on a netstat -ltnp | cut -d/ -f1)
	run -2 "$BUILD/sdpnetstat" -r
}

@test "the summary covers the whole tree, also processes that have ended or were killed" {
	echo 'rules = ( { use = "tcp"; program = "redis-cli"; }, { use = "both"; } );' >"$WORK/rules.conf"
	start_counting
	run -7 on a timeout 60 "$BUILD/sdp" run --summary --transports shm --config "$WORK/rules.conf" -- bash -c '
		redis-server --port 6379 --bind 127.0.0.1 --save "" >/dev/null &
		until ss -Hltn | grep -q .; do sleep 0.05; done
		redis-benchmark -c 2 -n 5000 -t set -d 10000 -q >/dev/null
		redis-cli ping
		(exec -a stuck redis-cli -r -1 -i 0.002 ping >/dev/null) &
		until "$0" stat --json $! 2>&1 | grep -q "\"shm\""; do sleep 0.05; done
		kill -KILL $!
		kill %1
		wait
		exit 7' "$BUILD/sdp"
	assert_left_tcp 50000000
	grep -qE '^  redis-benchmark: 2 moved to shm: (4[5-9]|50)\.[0-9]M sent' <<<"$output"
	grep -qE '^  redis-benchmark: 1 stayed on TCP \(not-busy\)' <<<"$output"
	grep -qE '^  redis-cli: 1 stayed on TCP \(rule\)' <<<"$output"
	grep -qE '^  stuck: 1 moved to shm; bytes unknown' <<<"$output"
	grep -qE '^  redis-server: 3 moved to shm: .* (4[5-9]|50)\.[0-9]M received' <<<"$output"
	grep -qxE 'sdp: summary: 6 of 10 connection ends moved, and (9[0-9]|10[01])\.[0-9]M of 10[01]\.[0-9]M bytes left TCP' <<<"$output"
}

@test "the summary shows how few bytes moved of a connection that returned" {
	start_pinged_redis LIBSDP_MOVE_AFTER=0
	run -0 sdp run --summary --transports shm -- env SIMPLE_LIBSDP=1 python3 -c 'import ctypes, socket, sys
s = socket.create_connection(("127.0.0.1", sys.argv[1]))
s.sendall(b"PING\r\n")
s.recv(7)
ctypes.CDLL(None).fdopen(s.fileno(), b"r")
s.sendall(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$20000000\r\n" + bytes(20000000) + b"\r\n")
s.recv(5)' "$PORT"
	grep -qxE 'sdp: summary: 1 of 1 connection ends moved, and (6|13) of 20.0M bytes left TCP' <<<"$output"
	[[ $output == *"then returned (stdio)"*"; 20.0M by TCP"* ]]
}

@test "the summary takes in a job's processes that cannot open its table, and no stranger's" {
	start_pinged_redis
	ln -s "$(command -v bash)" "$WORK/srun"
	run -0 sdp run --summary --transports shm -- "$WORK/srun" -c '
		unset LIBSDP_SUMMARY
		IFS=, read -r greeting secret port rest <<<"$LIBSDP_SUMMARY_LINK"
		head -c 100000 /dev/urandom | env -u LD_PRELOAD socat -u - "TCP:127.0.0.1:$port"
		LIBSDP_SUMMARY_LINK=$greeting,1$((RANDOM)),$port,$rest redis-cli -p "$0" ping
		LIBSDP_SUMMARY_LINK=1,$secret,$port,$rest redis-cli -p "$0" ping
		LIBSDP_SUMMARY_LINK=$greeting,$secret,$port,nonsense,127.0.0.2,$rest redis-benchmark -p "$0" -c 2 -n 5000 -t set -d 10000 -q' "$PORT"
	grep -qE '^sdp: summary: 2 of 3 connection ends moved, and [0-9.]+M of 50\.[0-9]M bytes' <<<"$output"
	assert_equal "$(grep -c "left out of the job's summary" <<<"$output")" 1
}

@test "connections that say nothing keep no process out of the summary, and are closed" {
	start_pinged_redis
	ln -s "$(command -v bash)" "$WORK/srun"
	run -0 on a prlimit --nofile=64 "$BUILD/sdp" run --summary --transports shm -- "$WORK/srun" -ec '
		unset LIBSDP_SUMMARY
		IFS=, read -r _ _ port _ <<<"$LIBSDP_SUMMARY_LINK"
		for _ in 1 2; do
			exec {holder}< <(exec env -u LD_PRELOAD timeout 30 bash -ec "$2" "$port")
			read -r _ <&"$holder"
		done
		redis-cli -p "$0" ping
		if $1; then wait $!; fi' "$PORT" "$(by_size false true)" '
		for _ in {1..40}; do exec {link}<"/dev/tcp/127.0.0.1/$0"; done
		echo connected
		exec cat <&"$link" >/dev/null'
	[[ $output == *"summary: 0 of 1 connection ends moved"* ]]
}

# bats test_tags=root
@test "a process runs on while the summary's command is stopped, and reports everything afterwards" {
	ln -s "$(command -v bash)" "$WORK/srun"
	on a sh -c 'echo 4096 4096 4096 | tee /proc/sys/net/ipv4/tcp_wmem >/proc/sys/net/ipv4/tcp_rmem'
	run -0 sdp run --summary --transports shm -- "$WORK/srun" -c 'unset LIBSDP_SUMMARY; exec python3 -c "$0"' '
import os, signal, socket
listener = socket.create_server(("127.0.0.1", 0))
os.kill(os.getppid(), signal.SIGSTOP)
try:
    for _ in range(500):
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
finally:
    os.kill(os.getppid(), signal.SIGCONT)'
	[[ $output == *"summary: 0 of 1000 connection ends moved"* ]]
}

@test "under --summary, signals reach the command and its death is passed on" {
	start a job "$BUILD/sdp" run --summary --transports shm -- \
		sh -c 'trap "echo caught; exit" USR1; echo ready; while sleep 0.05; do :; done'
	eventually 10 assert_logged job ready
	kill -USR1 "$(pid_of job)"
	wait_for_exit job 10
	assert_logged job caught
	assert_logged job "0 of 0 connection ends moved"
	run -0 python3 -c 'import subprocess, sys; print(subprocess.call(sys.argv[1:], stderr=subprocess.DEVNULL))' \
		"$BUILD/sdp" run --summary --transports shm -- sh -c 'kill -TERM $$'
	assert_equal "$output" -15
	run -127 sdp run --summary --transports shm -- "$WORK/missing"
}
