# What moved connections hold at the server, by the kernel's counts. bench/cluster.jq works from these.
# shellcheck disable=SC2154,SC2034 # bench/run and lab.bash share their variables with this file
# shellcheck source=tests/verbs/traffic.bash
source "$here/../tests/verbs/traffic.bash"

TRACING=/sys/kernel/tracing

# On InfiniBand each route that rdma_cm resolves is a query to the subnet administrator.
watch_routes() {
	on_both sh -ec "mountpoint -q $TRACING || mount -t tracefs none $TRACING
		grep -q sdp_route $TRACING/kprobe_events || echo 'p:sdp_route rdma_resolve_route' >>$TRACING/kprobe_events
		echo $1 >$TRACING/events/kprobes/sdp_route/enable"
}

routes_resolved() { on_both cat $TRACING/kprobe_profile | awk '$1 == "sdp_route" { sum += $2 } END { print sum }'; }

# Prints pinned KiB, queue pairs, descriptors and routes.
holdings() {
	echo "$(pinned_kib server) $(count_resources a qp type)" \
		"$(on a ls "/proc/$(pid_of server)/fd" | wc -l) $(routes_resolved)"
}

# add_client NAME CONNECTIONS
add_client() {
	start b "$1" "${SDP[@]}" "$TRAFFIC" ask "$(address a)" "$PORT" "$2" 0
	await "$1" "moved to verbs" "$2"
	eventually 60 asking_goes_by_roce 500
}

pins_two_rings() { (($(count_resources a mr 'mrlen 262144 ') == 2)); }

counts() {
	local more=24 none one many i sockets units=(KiB '' '' '')
	local names=('pinned memory' 'queue pairs' "the library's descriptors" 'administrator queries')
	SDP=("${libsdp[@]}" "LIBSDP_CM=$peer" LIBSDP_LOG_LEVEL=7 LIBSDP_MOVE_AFTER=0)
	start_server echo
	read -ra none < <(holdings)
	add_client first 1
	read -ra one < <(holdings)
	add_client others $more
	read -ra many < <(holdings)
	for i in "${!names[@]}"; do
		sockets=$((i == 2))
		record "${names[i]} for each connection" "${units[i]}" "(${many[i]} - ${one[i]}) / $more - $sockets"
		record "${names[i]} for a process with one" "${units[i]}" "${one[i]} - ${none[i]} - $sockets"
	done
	on b kill -USR1 "$(pid_of first)"
	eventually 20 pins_two_rings
	record 'pinned memory for bulk both ways' KiB "$(pinned_kib server) - ${many[0]}"
	stop first
	stop others
}

part_lab_counts() {
	local most_rounds=1
	watch_routes 1
	compare 'cma scm ucm' counts
	watch_routes 0
}
