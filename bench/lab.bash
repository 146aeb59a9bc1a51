# The parts that need two hosts joined by RDMA. The server is on a, the client on b.
# shellcheck disable=SC2154,SC2034 # bench/run and sampling.bash share their variables with this file
# shellcheck source=tests/helpers/lab.bash
source "$here/../tests/helpers/lab.bash"
# shellcheck source=tests/verbs/prices.bash
source "$here/../tests/verbs/prices.bash"
# shellcheck source=bench/counts.bash
source "$here/counts.bash"

peers='libsdp tcp verbs rsockets smc'
# Settings in the caller's environment reach the library here as they do on one host.
mapfile -t settings < <(env | grep '^LIBSDP_')
libsdp=(env "LD_PRELOAD=$LIBSDP" LIBSDP_TRUST=hosts "${settings[@]}")

setup() {
	lab_setup
	[[ $part == lab-@(zcopy|managers|pool|crowd|counts|instructions) || (-n $only_peers && $only_peers != *smc*) ]] || "$LAB" smc
}

choose_peer() {
	client=() target=tcp:$(address a):$port moves=''
	case $peer in
	libsdp) client=("${libsdp[@]}") moves=yes ;;
	zcopy-*) client=("${libsdp[@]}" "LIBSDP_ZCOPY_THRESHOLD=${peer#zcopy-}") moves=yes ;;
	dear-* | free-*)
		client=("${libsdp[@]}" "$PRICED" "$COPY_PRICE" "LIBSDP_ZCOPY_THRESHOLD=${peer#*-}") moves=yes
		[[ $peer == free-* ]] || client+=("$REGISTRATION_PRICE")
		;;
	cma | scm | ucm) client=("${libsdp[@]}" "LIBSDP_CM=$peer" SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=250000) moves=yes ;;
	parked | among-*) client=("${libsdp[@]}" SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=250000) moves=yes ;;
	rsockets) client=(env "LD_PRELOAD=${BENCH_RSOCKETS:-/usr/lib/$(uname -m)-linux-gnu/rsocket/librspreload.so}") ;;
	smc) target=smc:${target#tcp:} ;;
	esac
	server=("${client[@]}")
}

# traffic COMMAND SIZE [OPTION...]   rsockets and SMC-R fall back to TCP too, so they give the same proof.
traffic() {
	start_measure_server serve
	measure "$1" -s "$2" "${@:3}"
	[[ $peer != tcp ]] || return 0
	holds "${result[rdma_packets]} * 4096 >= 0.9 * ${result[payload]}" ||
		fail "${result[rdma_packets]} RoCE packets cannot have carried ${result[payload]} bytes"
}

# perftest PROGRAM SIZE OPTION...   Leaves the fields of its result line in $fields.
perftest() {
	local command output
	read -ra command <<<"$1 ${BENCH_PERFTEST_OPTIONS:-}"
	command+=(--CPU-freq --port "$port" --size "${@:2}")
	start a server "${command[@]}"
	wait_for_port a "$port"
	output=$(on b timeout 300 "${command[@]}" "$(address a)")
	read -ra fields < <(grep -E "^ *$2 " <<<"$output") || fail "no figure in: $output"
}

latency() {
	local row trips=$((seconds * 200))
	row="$(size_name "$1") ping-pong over RDMA"
	if [[ $peer == verbs ]]; then
		[[ -z ${LAB_HOST_A:-} ]] || trips=$((seconds * 50000))
		start_counting
		perftest ib_write_lat "$1" --iters "$trips"
		result=([median]="${fields[4]} * 1000" [p99]="${fields[7]} * 1000")
		result+=([messages]=$((2 * trips)) [rdma_packets]=$(roce_packets_counted))
	elif [[ $peer == verbs-sleeping ]]; then
		start_measure_server verbs-serve -s "$1"
		measure verbs-ping-pong -s "$1"
	else
		traffic ping-pong "$1"
	fi
	record "$row, median" us "${result[median]} / 1000"
	record "$row, 99th percentile" us "${result[p99]} / 1000"
	[[ $peer == tcp ]] || record "$row, RoCE packets a message" '' "${result[rdma_packets]} / ${result[messages]}"
}

stream() {
	if [[ $peer == verbs ]]; then
		perftest ib_write_bw "$1" --duration $((seconds + 2)) --margin 1 --tx-depth "$(($1 >= 65536 ? 8 : 128))"
		# Its two figures are rounded: MiB/s has the digits for large messages, millions a second for small ones.
		if (($1 >= 4096)); then result[rate]="${fields[3]} * 1048576 / $1"; else result[rate]="${fields[4]} * 1e6"; fi
	else
		traffic stream "$1"
	fi
}

# record_client_cpu ROW COUNT   Of the client's host. perftest and cmtime give none.
record_client_cpu() { [[ -z ${result[cpu_seconds]:-} ]] || record_cpu "$1, at the client" "$2"; }

bandwidth() {
	stream "$1"
	record_bandwidth "$(size_name "$1") sends $2" "$1"
	record_client_cpu "$(size_name "$1") sends $2" "${result[messages]:-}"
}

rate() {
	local row
	row="$(size_name "$1") messages over RDMA"
	stream "$1"
	record "$row" k/s "${result[rate]} / 1000"
	record_client_cpu "$row" "${result[messages]:-}"
	[[ $peer == tcp || $peer == verbs ]] ||
		record "$row, RoCE packets a message" '' "${result[rdma_packets]} / ${result[messages]}"
}

part_lab_latency() {
	for size in $(sizes 8 '8 1024 16384'); do compare "$peers verbs-sleeping" latency "$size"; done
}

part_lab_bandwidth() {
	for size in $(sizes 1048576 '4096 65536 1048576'); do compare "$peers" bandwidth "$size" 'over RDMA'; done
}

part_lab_rate() {
	for size in $(sizes 8 '8 512'); do compare "$peers" rate "$size"; done
}

# The provider's share is left out: it is the adapter's price, and the same for both.
instructions() {
	local count=300
	count_instructions_in "$1"
	traffic remote-calls 8 -n "$count"
	record "a small $1 over RDMA" instructions "$(instructions_of '/lib(sdp|rdmacm|rspreload)[.]so') / $count"
}

part_lab_instructions() {
	local most_rounds=1
	compare 'libsdp rsockets' instructions send
	compare 'libsdp rsockets' instructions recv
}

# A threshold only decides whether a send of some size is copied, so each size runs both ways.
part_lab_zcopy() {
	for size in $(sizes 1048576 '16384 65536 262144 1048576 4194304'); do
		compare 'zcopy-auto zcopy-0 zcopy-16384' bandwidth "$size" 'by zcopy_threshold'
	done
	[[ -z ${LAB_HOST_A:-} ]] || return 0
	compare 'dear-auto dear-0 dear-16384' bandwidth 65536 "at UCX's prices"
	compare 'free-auto free-0 free-16384' bandwidth 1048576 'with registration free'
}

# moving COUNT COMMAND ROW   cmtime makes bare queue pairs, with no memory to register and no round trip on them.
moving() {
	local output
	if [[ $peer == cmtime ]]; then
		start a server cmtime -p "$port"
		eventually 60 on a sh -c "rdma resource show cm_id | grep -q 'LISTEN.*:$port'"
		output=$(on b timeout 300 cmtime -s "$(address a)" -p "$port" -c "$1")
		result[rate]="1000 * $1 / $(awk -F: '/^(create|resolve|connect)/ { sum += $2 } END { print sum }' <<<"$output")"
	else
		# A guest's defaults have no room for a thousand.
		local room=(prlimit --nofile=16384 env LIBSDP_MEMORY_LIMIT=1G)
		server=("${room[@]}" "${server[@]}") client=("${room[@]}" "${client[@]}")
		start_measure_server crowd-serve
		measure "$2" -n "$1"
	fi
	record "$3, $1 at once" /s "${result[rate]}"
	record_client_cpu "$3, $1 at once" "$1"
}

part_lab_managers() {
	for count in $(sizes 10 '10 100 1000'); do compare 'ucm cma scm cmtime' moving "$count" crowd-move 'connections moved'; done
}

part_lab_pool() {
	for count in $(sizes 32 '1 32'); do compare 'parked cmtime' moving "$count" crowd-move-again 'connections moved to a known peer'; done
}

bulk_in_crowd() {
	local limits=(prlimit --memlock=8388608 setpriv --bounding-set -ipc_lock)
	server=("${limits[@]}" "${server[@]}") client=("${limits[@]}" "${client[@]}")
	start_measure_server crowd-serve
	measure crowd-bulk -n "${peer#among-}"
	record 'bulk within 8 MiB of locked memory' MB/s "${result[rate]} / 1e6"
	record_client_cpu 'a MiB of bulk within 8 MiB of locked memory' "(${result[payload]} / 1048576)"
}

part_lab_crowd() { compare 'among-200 among-1' bulk_in_crowd; }
