#!/usr/bin/env bats
# `sdp off`, `sdp on` and `sdp reload`. --all runs only in a process namespace of the test's own.
# shellcheck disable=SC2016
load helpers/one-host
load helpers/programs
load helpers/pinger

write_rules() { echo "rules = ( $1 );" >"$WORK/rules.conf"; }

setup() {
	one_host_setup
	write_rules '{ use = "both"; }'
	chmod 644 "$WORK/rules.conf"
	CLIENT=("${SDP[@]}")
	SDP+=("LIBSDP_CONFIG_FILE=$WORK/rules.conf")
}

pings_stay_on_tcp() {
	start_counting
	pings "${1:-client}" 2000
	assert_stayed_on_tcp 26000
}

# order ARGUMENT...   Reports how long it took.
order() {
	local began=${EPOCHREALTIME/./}
	sdp "$@"
	report "sdp $1 took $(((${EPOCHREALTIME/./} - began) / 1000)) ms"
}

fast_bytes_of() { sdp stat --json "$(pid_of "$1")" | jq '.processes[0] | .moved_sent + .moved_received'; }

tcp_has_carried() { (($(tcp_bytes_counted) >= $1)); }

# The load goes on, and none of it by a fast path.
load_is_on_tcp() {
	local before
	eventually 10 stat_says "$(pid_of load)" 'all(.connections[]; .path == "tcp")'
	before=$(fast_bytes_of load)
	start_counting
	eventually 30 tcp_has_carried "$1"
	assert_equal "$(fast_bytes_of load)" "$before"
}

load_has_left_tcp() {
	local before
	before=$(fast_bytes_of load)
	start_counting
	sleep 0.3
	(($(tcp_bytes_counted) == 0 && $(fast_bytes_of load) > before))
}

# alone COMMAND...   With the load stopped, so that the kernel's counters are the command's.
alone() {
	kill -STOP "$(pid_of load)"
	start_counting
	"$@"
	kill -CONT "$(pid_of load)"
}

download() {
	on b "${CLIENT[@]}" curl -fsS --noproxy '*' "http://$HOST:$PORT/large" -o "$WORK/copy"
	cmp "$WORK/large" "$WORK/copy"
}

# start_waiting NAME WORD...   A shell that has the library. The words go before it.
start_waiting() {
	mkfifo -m 666 "$WORK/$1.never"
	start a "$1" "${@:2}" sh -c 'printf "${0#-}" >/proc/$$/comm; echo ready; read -r line <"$1"' "-${TITLE:-sh}" "$WORK/$1.never"
	eventually 20 assert_logged "$1" ready
}

# rules_are_refused NAME CAUSE
rules_are_refused() {
	run -1 sdp reload "$(pid_of "$1")"
	[[ $output == *"rules.conf: cannot open: $2"* ]]
	run -1 sdp explain --pid "$(pid_of "$1")" client 10.0.0.1:1
	[[ $output == *"rules.conf: cannot open: $2"* ]]
}

@test "nginx under load goes off, on and by a new rule, with no failed request" {
	start_nginx 10000000
	local master
	master=$(pid_of nginx)
	start b load "${CLIENT[@]}" wrk -t 1 -c 4 -d 600 --timeout 30 -s "$FIXTURES/check_bodies.lua" \
		"http://$HOST:$PORT/small" -- "$WORK/small"
	eventually 30 load_has_left_tcp

	assert_equal "$(order off "$master")" "$master nginx and 2 descendants are on TCP, and stay there"
	load_is_on_tcp 20000000
	order on "$master"
	eventually 30 load_has_left_tcp
	write_rules "{ use = \"tcp\"; role = \"server\"; ports = [1, $PORT]; }, { use = \"both\"; }"
	order reload "$master"
	load_is_on_tcp 20000000
	alone download
	assert_stayed_on_tcp 10000000

	kill -INT "$(pid_of load)"
	wait_for_exit load
	assert_logged load "every body was right"
	run -1 grep -E "Socket errors|Non-2xx" "$WORK/load.log"
}

@test "nginx's new workers follow their master's orders, also after a binary upgrade" {
	start_nginx 10000000
	local master
	master=$(pid_of nginx)
	start b slow "${CLIENT[@]}" curl -fsS --noproxy '*' "http://$HOST:$PORT/large?rate=4m" -o "$WORK/slow"
	wait_for_moves slow 1
	sdp off "$master"
	kill -HUP "$master"
	wait_for_exit slow
	cmp "$WORK/large" "$WORK/slow"
	eventually 30 nginx_has_started_workers 4
	start_counting
	download
	assert_stayed_on_tcp 10000000

	# The master never looks at the rules again, and the file is broken by the time that it forks.
	sdp on "$master"
	write_rules '{ use = "tcp"; }'
	sdp reload "$master"
	write_rules 'broken'
	kill -HUP "$master"
	eventually 30 nginx_has_started_workers 6
	start_counting
	download
	assert_stayed_on_tcp 10000000
	assert_logged nginx "(rule)"

	write_rules '{ use = "both"; }'
	sdp off "$master"
	kill -USR2 "$master"
	eventually 30 nginx_has_started_workers 8
	kill -QUIT "$master"
	eventually 30 has_exited nginx
	start_counting
	download
	assert_stayed_on_tcp 10000000
	sdp on "$(cat "$WORK/nginx.pid")"
	start b load "${CLIENT[@]}" wrk -t 1 -c 2 -d 600 "http://$HOST:$PORT/small"
	eventually 30 load_has_left_tcp
}

new_session_moves() {
	on b "${CLIENT[@]}" "$POSTGRES/pgbench" -n -S -t 2000 "$DATABASE" 2>&1 | grep -q "moved to shm"
}

@test "PostgreSQL under load goes off, on and by a new rule, with no failed transaction" {
	start_postgres 1
	local master
	master=$(pgrep -P "$(pid_of postgres)" -x postgres)
	start b load "${CLIENT[@]}" "$POSTGRES/pgbench" -n -c 2 -T 600 -b select-only@9 -b tpcb-like@1 "$DATABASE"
	eventually 30 load_has_left_tcp

	order off "$master"
	load_is_on_tcp 200000
	kill -HUP "$master"
	run -1 new_session_moves
	order on "$master"
	eventually 30 load_has_left_tcp
	eventually 30 new_session_moves
	write_rules '{ use = "tcp"; program = "postgres"; }, { use = "both"; }'
	order reload "$master"
	load_is_on_tcp 200000
	run -1 new_session_moves
	write_rules '{ use = "both"; }'
	sdp reload "$master"
	eventually 30 new_session_moves

	stop load
	run -1 grep -E "error|abort|reset" "$WORK/load.log"
	run -0 on b "$POSTGRES/psql" -XAt "$DATABASE" -c \
		"select (select sum(abalance) from pgbench_accounts) = (select sum(delta) from pgbench_history)"
	assert_equal "$output" t
}

@test "a process without a service thread takes off and on, and gets no thread for it" {
	start_pinged_redis
	sdp off "$SERVER"
	start_client client 1
	stat_says "$SERVER" '.state == "off" and .connections[0].reason == "off"'
	pings_stay_on_tcp
	run -1 grep -x libsdp /proc/"$SERVER"/task/*/comm
	sdp on "$SERVER"
	stat_says "$SERVER" '.state == "dormant" and .connections[0].reason == "not-busy"'
	eventually 20 pings_leave_tcp
}

@test "off keeps new connections on TCP under an sdp rule, without a reset" {
	write_rules '{ use = "sdp"; role = "server"; }, { use = "both"; }'
	start_moved_pair
	sdp off "$SERVER"
	start_client second 1
	pings_stay_on_tcp second
}

@test "off takes one connection, and leaves the others moved" {
	start_moved_pair
	start_client second 100
	eventually 20 pings_leave_tcp second
	local end
	end=$(sdp stat --json "$(pid_of client)" | jq -r '.processes[0].connections[0].local')
	run -0 sdp off --connection "$end" "$SERVER"
	assert_equal "$output" "$SERVER redis-server: 127.0.0.1:$PORT to $end is on TCP, and stays there"
	pings_stay_on_tcp
	pings_leave_tcp second
	stat_says "$SERVER" '.state == "on" and ([.connections[].reason] | sort) == [null, "off"]'
	sdp on --connection "$end" "$SERVER"
	eventually 20 pings_leave_tcp
	sdp off --connection "$end" "$SERVER"
	sdp on "$SERVER"
	eventually 20 pings_leave_tcp
	run -1 sdp off --connection 127.0.0.1:1 "$SERVER"
	[[ $output == *"no connection there has the end 127.0.0.1:1"* ]]
}

@test "a broken file changes nothing, and reload says why" {
	start_moved_pair
	write_rules '{ use = "tcp"; }, { use = "maybe"; }'
	run -1 sdp reload "$SERVER"
	[[ $output == "sdp: $WORK/rules.conf:1: "*maybe*"keep their rules" ]]
	write_rules "{ use = \"tcp\"; ports = [$(seq -s, 1 2 1100)]; }"
	run -1 sdp reload "$SERVER"
	[[ $output == *"over 512 rules"* ]]
	pings_leave_tcp
	start_client second 100 LIBSDP_CONFIG_FILE=
	eventually 20 pings_leave_tcp second
}

@test "reload mends broken rules, sets the log level, and leaves alone what may still move" {
	write_rules 'broken'
	start_pinged_redis env -u LIBSDP_LOG_LEVEL
	echo "log_level = 7; ring_size = \"1M\"; rules = ( { use = \"tcp\"; user = \"4321\"; },
		{ use = \"tcp\"; peer = \"10.0.0.0/8\"; }, { use = \"both\"; user = \"$UID\"; address = \"127.0.0.0/8\"; } );" >"$WORK/rules.conf"
	run -0 sdp reload "$SERVER"
	[[ $output == *"a change of ring_size takes a restart"* ]]
	start_client client 100
	eventually 20 pings_leave_tcp
	wait_for_moves redis 1
	sdp reload "$SERVER"
	stat_says "$SERVER" '.returns == 0 and .connections[0].path == "shm"'
}

@test "a stopped process takes the order when it continues" {
	start_moved_pair
	kill -STOP "$SERVER"
	run -1 sdp off "$SERVER"
	[[ $output == *"has the order, but"*stopped* ]]
	kill -CONT "$SERVER"
	eventually 10 stat_says "$(pid_of client)" '.connections[0].path == "tcp"'
	pings_stay_on_tcp
}

@test "orders refuse bad arguments" {
	start a plain sleep 60
	for command in off on reload; do
		run -2 sdp "$command"
		run -2 sdp "$command" "$(pid_of plain)" x
		run -1 sdp "$command" 2000000000
		run -1 sdp "$command" "$(pid_of plain)"
		[[ $output == *"has not loaded the library"* ]]
	done
}

# bats test_tags=root
@test "another user can give no order, and cannot keep the owner's out" {
	use_ordinary_user
	install -m 755 "$BUILD/sdp" "$FIXTURES/crowd_listener.py" "$WORK"
	local stranger=(env -C "$WORK" setpriv --reuid 4321 --regid 4321 --clear-groups)
	start_pinged_redis "${AS_USER[@]}"
	start_client client 100
	eventually 20 pings_leave_tcp
	write_rules '{ use = "tcp"; }'
	for command in off on reload "off --connection 127.0.0.1:$PORT"; do
		# shellcheck disable=SC2086
		run -1 on a "${stranger[@]}" ./sdp $command "$SERVER"
		[[ $output == *"only its owner and root"* ]]
	done
	pings_leave_tcp

	start a crowd "${stranger[@]}" /usr/bin/python3 crowd_listener.py "$(status_socket "$SERVER")"
	eventually 10 assert_logged crowd ready
	on a "${AS_USER[@]}" ./sdp off "$SERVER"
	pings_stay_on_tcp
	on a "${AS_USER[@]}" ./sdp on "$SERVER"
	eventually 20 pings_leave_tcp
	# Under Yama only root may write to another process.
	sdp reload "$SERVER"
	pings_stay_on_tcp
}

# bats test_tags=root
@test "root reads a process's rules with that process's rights, whatever it calls itself" {
	use_ordinary_user
	chown 4320:4321 "$WORK/rules.conf"
	chmod 640 "$WORK/rules.conf"
	start_waiting stranger "${AS_USER[@]}" "${SDP[@]}"
	TITLE='0 Uid:\t' start_waiting named "${AS_USER[@]}" "${SDP[@]}"
	start_waiting powerless setpriv --bounding-set -all "${SDP[@]}"
	start_waiting member setpriv --reuid 4322 --regid 4322 --groups 7,4321 "${SDP[@]}"
	start_waiting root "${SDP[@]}"
	for name in stranger named powerless; do rules_are_refused "$name" "Permission denied"; done
	sdp reload "$(pid_of member)" "$(pid_of root)"
	[[ $(sdp explain --pid "$(pid_of member)" client 10.0.0.1:1) == both* ]]
}

# bats test_tags=root
@test "a container's symbolic link leads to the container's file, and not to the host's" {
	mkdir "$WORK/etc"
	mv "$WORK/rules.conf" "$WORK/etc"
	ln -s "$WORK/etc/rules.conf" "$WORK/rules.conf"
	start_waiting inside unshare --mount sh -ec 'mount -t tmpfs none "$0"; exec "$@"' "$WORK/etc" "${SDP[@]}"
	rules_are_refused inside "No such file"
	echo 'rules = ( { use = "sdp"; } );' >"/proc/$(pid_of inside)/root$WORK/etc/rules.conf"
	sdp reload "$(pid_of inside)"
	[[ $(sdp explain --pid "$(pid_of inside)" client 10.0.0.1:1) == "sdp "* ]]
}

@test "a process's name does not hide it from its parent's order" {
	TITLE='PPid:\t1' start_waiting parent "${SDP[@]}" sh -c '"$@"; exit' -
	sdp off "$(pid_of parent)"
	stat_says "$(pgrep -P "$(pid_of parent)")" '.state == "off"'
}

# bats test_tags=root
@test "--all is all of a user's processes, and for root those of every user and network namespace" {
	use_ordinary_user
	install -m 755 "$BUILD/sdp" "$WORK"
	run -0 on a env -C "$WORK" timeout 60 unshare --pid --fork --kill-child --mount-proc bash -ec '
		as() { setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"; }
		states() { ./sdp stat --all --json | jq -r "[.processes[] | \"\(.program)=\(.state)\"] | sort | join(\" \")"; }
		as 4321 "$@" tail -f /dev/null &
		as 4322 "$@" sleep 60 &
		unshare --net "$@" redis-server --port 7000 --save "" >/dev/null &
		until [[ $(states) == "redis-server=dormant sleep=dormant tail=dormant" ]]; do sleep 0.05; done
		./sdp stat --json | jq ".processes | length"
		as 4321 ./sdp off --all && states
		./sdp off --all && states
		as 4322 ./sdp on --all && states
		./sdp on --all && states
		./sdp reload --all' - "${SDP[@]}"
	diff - <(echo "$output") <<-END
		2
		1 process is on TCP, and stays there
		redis-server=dormant sleep=dormant tail=off
		3 processes are on TCP, and stay there
		redis-server=off sleep=off tail=off
		1 process may move again
		redis-server=off sleep=dormant tail=off
		3 processes may move again
		redis-server=dormant sleep=dormant tail=dormant
		3 processes have the new rules
	END
}
