# The parts that need one host. Each runs in a network namespace of its own.
# shellcheck disable=SC2154,SC2034 # bench/run and sampling.bash share their variables with this file
# shellcheck source=tests/helpers/one-host.bash
source "$here/../tests/helpers/one-host.bash"
# shellcheck source=bench/servers.bash
source "$here/servers.bash"
# shellcheck source=bench/programs.bash
source "$here/programs.bash"
# shellcheck source=bench/cpu.bash
source "$here/cpu.bash"
# shellcheck source=bench/sweeps.bash
source "$here/sweeps.bash"

IFS=, read -r server_cpu client_cpu <<<"${BENCH_CPUS:-0,1}"
server_cpus=$server_cpu client_cpus=$client_cpu
ulimit -n "$(ulimit -Hn)"

# Sets the words before each end's command, where the client connects, and whether the connection must move.
choose_peer() {
	local preload=(env "LD_PRELOAD=$LIBSDP")
	server=(taskset -c "$server_cpus") client=(taskset -c "$client_cpus")
	target=tcp:127.0.0.1:$port moves=''
	case $peer in
	libsdp | alone | a-tenth) server+=("${preload[@]}") client+=("${preload[@]}") moves=yes ;;
	*=*) server+=("${preload[@]}" "LIBSDP_${peer^^}") client+=("${preload[@]}" "LIBSDP_${peer^^}") moves=yes ;;
	client-only) client+=("${preload[@]}") ;;
	server-only) server+=("${preload[@]}") ;;
	tcp-polled) target=polled:${target#tcp:} ;;
	unix) target=unix:$WORK/socket ;;
	ceiling)
		preload=(env "LD_PRELOAD=$BUILD/bench/ceiling.so" "RINGS=$(mktemp -d "$WORK/rings.XXXXXX")")
		server+=("${preload[@]}") client+=("${preload[@]}")
		;;
	esac
}

# traffic ping-pong|round-trips|stream SIZE
traffic() {
	if [[ $peer == ring ]]; then
		measure "ring-$1" -s "$2" -c "$server_cpu"
	else
		start_measure_server serve
		measure "$1" -s "$2"
	fi
}

latency() {
	traffic ping-pong 8
	record "8 B ping-pong$1, median" ns "${result[median]}"
	record "8 B ping-pong$1, 99th percentile" ns "${result[p99]}"
}

bandwidth() {
	traffic stream "$1"
	record_bandwidth "$(size_name "$1") sends${2:-}" "$1"
	record_cpu "$(size_name "$1") sends${2:-}" "${result[messages]}"
}

rate() {
	traffic stream "$1"
	record "$(size_name "$1") messages" k/s "${result[rate]} / 1000"
	record_cpu "$(size_name "$1") messages" "${result[messages]}"
}

round_trips() {
	traffic round-trips 8
	record_cpu '8 B round trips' "${result[requests]}"
}

part_latency() {
	compare 'libsdp tcp tcp-polled unix ring' latency ''
	compare 'libsdp tcp tcp-polled unix' round_trips
}

part_bandwidth() {
	for size in $(sizes 1048576 '1024 16384 65536 1048576'); do compare 'libsdp tcp unix ring' bandwidth "$size"; done
}

part_rate() {
	for size in $(sizes 8 '8 64 512'); do compare 'libsdp tcp unix ring' rate "$size"; done
}

beside_busy_loop() {
	local row='1 MiB sends on one core, beside a busy loop'
	start_measure_server serve
	measure stream -s 1048576 -P "$(pid_of server)"
	record_bandwidth "$row" 1048576
	record_cpu "$row" "${result[messages]}"
}

part_one_core() {
	client_cpus=$server_cpu
	compare 'libsdp tcp unix' latency ' on one core'
	compare 'libsdp tcp unix' bandwidth 1048576 ' on one core'
	start a busy-loop taskset -c "$server_cpu" sh -c 'while :; do :; done'
	compare 'libsdp tcp unix' beside_busy_loop
}

crowd() {
	local count=5000
	[[ $peer != a-tenth ]] || count=500
	[[ $peer != alone ]] || count=0
	measure crowd -n "$count" -c "$server_cpu" -i "$seconds"
	record 'a busy connection beside 5,000 idle' k/s "${result[rate]} / 1000"
	record_cpu 'a busy connection beside 5,000 idle' "${result[requests]}"
	((count)) || return 0
	record 'CPU while all are idle' % "${result[cpu_percent]}"
	record 'own descriptors for each' '' "${result[descriptors]} / $count"
	record 'opening and moving them all' s "${result[opening_seconds]}"
	record 'resident memory for them all' MiB "${result[resident_kib]} / 1024"
}

part_idle() { compare 'libsdp alone a-tenth tcp' crowd; }

bystander() {
	local call
	measure bystander -n 1000 -c "$server_cpu"
	for call in accept epoll_ctl close; do record "$call beside 1,000 moves, 99.9th percentile" us "${result[$call]}"; done
}

part_bystander() { compare 'libsdp tcp' bystander; }

memory() {
	measure idle-memory -n 64 -s 10000000 -c "$server_cpu" -i "$1"
	record "resident at an end after 10 MB and $1 s idle" KiB "${result[resident_kib]}"
	record "shared by both ends after 10 MB and $1 s idle" KiB "${result[shared_kib]}"
}

part_memory() { most_rounds=1 compare libsdp memory "$(by_mode 2 60)"; }

# instructions send|recv|write ROW
instructions() {
	local count=20000
	count_instructions_in "$1"
	measure calls -n "$count"
	record "$2" instructions "$(instructions_of .) / $count"
}

part_instructions() {
	local most_rounds=1
	compare libsdp instructions send 'a small send'
	compare libsdp instructions recv 'a small recv'
	compare 'libsdp tcp' instructions write 'a write to another descriptor'
}

# connections REQUESTS ROW [PERCENT]   The first requests go by TCP, so only PERCENT of the bytes must leave it.
connections() {
	local must_move=${3:+$moves}
	moves=''
	start_measure_server serve
	measure connections -n "$1" -s 100 -t "$(calculate "$seconds / 2")"
	[[ -z $must_move ]] || left_tcp "${result[payload]}" "${result[tcp_bytes]}" "$3"
	record "$2" /s "${result[rate]}"
	record_cpu "$2" "${result[connections]}"
}

part_connections() {
	compare 'libsdp tcp' connections 1 'connections of 1 request'
	compare 'libsdp tcp' connections 4 'connections of 4 requests'
	compare 'libsdp tcp' connections 16 'connections of 16 requests' 66
	compare 'libsdp tcp' connections 64 'connections of 64 requests' 90
	client_cpus=$server_cpu
	compare 'libsdp tcp' redis_reconnecting
}

thousands() {
	measure thousands -n 9000 -s 100 -c "$server_cpu" -t "$(calculate "$seconds / 4")"
	record 'opening 9,000 connections, 40 requests on each' /s "9000 / ${result[opening_seconds]}"
	record 'opening 9,000 connections, 40 requests on each, CPU for each' us "1e6 * ${result[opening_cpu_seconds]} / 9000"
	record 'descriptors at an end with those 9,000' '' "${result[descriptors]}"
	record 'poll over 9,000, one of them busy, CPU for each' us "${result[poll_us]}"
	record 'one more connection beside 9,000, CPU for each' us "${result[beside_us]}"
	[[ -z $moves ]] || peer=alone record 'one more connection beside 9,000, CPU for each' us "${result[alone_us]}"
}

memory_of_a_thousand() {
	measure idle-memory -n 1000 -s 300000 -c "$server_cpu" -i 10
	record '1,000 connections, 10 s after 300 KB on each' MiB "${result[total_kib]} / 1024"
}

part_thousands() {
	most_rounds=3 compare 'libsdp tcp' thousands
	most_rounds=1 compare 'libsdp tcp' memory_of_a_thousand
}

plain_peer() {
	traffic ping-pong 8
	record 'round trips with the library at one end' k/s "1e6 / (2 * ${result[median]})"
	record_cpu 'round trips with the library at one end' "(${result[messages]} / 2)"
}

part_plain_peer() { compare 'client-only server-only tcp' plain_peer; }

# NetPIPE reports the best of three trials; the proof counts the payload of only one.
# shellcheck disable=SC2016
netpipe() {
	local launcher=() transport=tcp repeats=$((seconds * 20000))
	[[ $peer != mpi-shm ]] || transport=vader
	[[ $peer != libsdp ]] || launcher=("$BUILD/sdp" run --scope mpi --transports shm --)
	start_counting
	on a timeout 300 "${launcher[@]}" mpirun -n 2 --host 127.0.0.1:2 --bind-to none --mca pml ob1 --mca btl "$transport,self" \
		sh -c 'shift "$OMPI_COMM_WORLD_RANK"; exec taskset -c "$1" $0' \
		"NPopenmpi -l 8 -u 8 -p 0 -n $repeats -o $WORK/netpipe" "$server_cpu" "$client_cpu" &>"$WORK/server.log"
	[[ $peer != libsdp ]] || left_tcp $((2 * 8 * repeats)) "$(tcp_bytes_counted)"
	# Its column of seconds has too few digits; the rate is in units of 2^20 bits a second.
	record 'NetPIPE over Open MPI, 8 B' ns "64e9 / 1048576 / $(awk '{ print $2 }' "$WORK/netpipe")"
}

part_mpi() {
	# shellcheck source=tests/conf/mpi.bash
	source "$here/../tests/conf/mpi.bash"
	add_interface
	compare 'libsdp tcp mpi-shm' netpipe
}

start_process() {
	local library=$LIBSDP
	[[ $peer == libsdp ]] || library=$BUILD/bench/empty.so
	collect taskset -c "$client_cpu" "$MEASURE" start -t "$seconds" -l "$library"
	record 'starting a process' us "${result[median]} / 1000"
}

part_start() { compare 'libsdp empty' start_process; }
