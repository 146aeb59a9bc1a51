# The sweeps behind the default settings. A peer named SETTING=VALUE is the library with that setting.
# shellcheck disable=SC2034 # servers.bash reads condition

part_sweep_move_after() {
	for requests in $(sizes 128 '4 16 32 64 128 1024'); do
		compare "libsdp tcp $(echo move_after={0,8,32,128,512})" connections "$requests" "$requests requests on each connection"
	done
}

part_sweep_spin() {
	local peers
	peers=$(echo spin_us={0,10,auto,100,1000})
	condition=', by spin_us'
	compare "$peers" bandwidth 1048576 "$condition"
	prepare_postgres
	compare "$peers" redis
	compare "$peers" postgres
	oversubscribe
	compare "$peers" postgres
}

part_sweep_ring() {
	for size in $(sizes 1048576 '16384 1048576'); do
		compare "$(echo ring_size={131072,262144,524288,1048576,4194304})" bandwidth "$size" ', by ring_size'
	done
}
