# The one-host parts about CPU at moderate load, and under a quota.
# shellcheck disable=SC2154,SC2034 # bench/run and sampling.bash share their variables with this file

# Has both ends of this sample run under a quota of two cores.
apply_quota() {
	local group
	if [[ ! -e /sys/fs/cgroup/cpu/cpu.cfs_quota_us ]]; then
		server=(systemd-run --quiet --scope --property CPUQuota=200% "${server[@]}")
		client=(systemd-run --quiet --scope --property CPUQuota=200% "${client[@]}")
		return
	fi
	group=/sys/fs/cgroup/cpu$(sed -nE 's/^[0-9]+:cpu(,cpuacct)?://p' /proc/self/cgroup)/libsdp-bench
	mkdir -p "$group"
	echo "$group" >"$WORK/cgroup"
	echo $((2 * $(<"$group/cpu.cfs_period_us"))) >"$group/cpu.cfs_quota_us"
	echo "$BASHPID" >"$group/cgroup.procs"
}

# paced ROW PERIOD_US WORK_US [quota]   The server's own work is left out of the CPU.
paced() {
	local shape=(-p "$2" -w "$3")
	[[ -z ${4:-} ]] || apply_quota
	if [[ $peer == eventfd ]]; then
		measure eventfd "${shape[@]}" -c "$server_cpu"
	else
		start_measure_server epoll-serve "${shape[@]}"
		measure paced "${shape[@]}" -P "$(pid_of server)"
	fi
	(($2)) || record "$1" us "${result[trip_us]}"
	record "$1, CPU for each" us "1e6 * ${result[cpu_seconds]} / ${result[requests]} - $3"
}

part_paced() {
	compare 'spin_us=0 tcp eventfd' paced 'round trips with both ends asleep' 0 0
	compare 'libsdp tcp eventfd' paced 'a request every ms' 1000 0
	compare 'libsdp tcp' paced 'a request of 60 us every 200 us' 200 60
}

part_quota() {
	compare 'libsdp tcp' paced 'round trips under a quota' 0 0 quota
	compare 'libsdp tcp' paced 'a request every ms under a quota' 1000 0 quota
	compare 'libsdp tcp' paced 'a request of 60 us every 200 us under a quota' 200 60 quota
	[[ ! -e $WORK/cgroup ]] || rmdir "$(<"$WORK/cgroup")"
}

# The CPU seconds of the children that a process has reaped.
cpu_of_children() { awk -v hz="$(getconf CLK_TCK)" '{ print ($16 + $17) / hz }' "/proc/$1/stat"; }

# The cores' counters are sampled at each tick, which is too coarse at this load.
postgres_steady() {
	local self=$BASHPID before count
	start_postgres
	before="$(cpu_of_children "$(pid_of server)") + $(cpu_of_children "$self")"
	start_counting
	output=$(on b timeout 300 "${client[@]}" pgbench "${where[@]}" --select-only --no-vacuum -R 4000 -T $((2 * seconds)) postgres)
	result[cpu_seconds]=$(cpu_of_children "$self")
	sleep 0.2 # for the backend's exit
	result[cpu_seconds]=$(calculate "${result[cpu_seconds]} + $(cpu_of_children "$(pid_of server)") - ($before)")
	count=$(figure 'actually processed: ([0-9]+)')
	load_left_tcp "$count" 120
	record_cpu 'PostgreSQL, pgbench -S -R 4000' "$count"
}

part_steady() {
	prepare_postgres
	compare 'libsdp tcp unix' postgres_steady
}

# Debian's settings, but for where the files are, and one worker for the one core.
nginx_file() {
	head -c 4096 /dev/urandom >"$WORK/file"
	start_nginx_with "sendfile on; tcp_nopush on; gzip on; access_log $WORK/access.log;" "root $WORK;"
	load_with_wrk 'nginx as Debian has it, a 4 KiB file' 16 file 4096
	rm "$WORK/access.log"
}

iperf_sendfile() {
	local row='iperf3 -Z on one core' bytes
	start a server "${server[@]}" iperf3 --server --bind 127.0.0.1 --port "$port"
	wait_for_port a "$port"
	load iperf3 --client 127.0.0.1 --port "$port" --zerocopy --time "$seconds" --json
	bytes=$(jq .end.sum_received.bytes <<<"$output")
	load_left_tcp "$bytes" 1
	record "$row" MB/s "$(jq .end.sum_received.bits_per_second <<<"$output") / 8e6"
	record "$row, CPU for each MiB" us "1e6 * ${result[cpu_seconds]} / ($bytes / 1048576)"
}

part_sendfile() {
	compare 'libsdp tcp' nginx_file
	client_cpus=$server_cpu
	compare 'libsdp tcp' iperf_sendfile
}
