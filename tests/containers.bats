#!/usr/bin/env bats
# shm between network namespaces that share a folder and a key.
# shellcheck disable=SC2030,SC2031,SC2034,SC2153,SC2154

load helpers/containers
load helpers/programs
load support/suite

NEEDS=()
((UID != 0)) || NEEDS=(--with root)
SIZE=20000000

folder_is_empty() { [[ -z $(ls -A "$WORK/folder") ]]; }

# start_pair NAME SERVER_SIDE CLIENT_SIDE   Copies $WORK/NAME at 10 MB/s, always between the same ports. $AT_SERVER and
# $AT_CLIENT hold further words before socat.
start_pair() {
	head -c "$SIZE" /dev/urandom >"$WORK/$1"
	start_group "$2" "$WORK/$1-server.log" "${SDP[@]}" "${AT_SERVER[@]}" socat -u TCP6-LISTEN:7000,reuseaddr,ipv6only=0 \
		"CREATE:$WORK/$1.copy" >"$WORK/$1-server.a.started" 3>&-
	wait_for_port "$2" 7000
	# shellcheck disable=SC2016
	start_group "$3" "$WORK/$1-client.log" sh -c 'for piece in $(seq 0 39); do
		dd if="$0" bs=500000 skip=$piece count=1 status=none; sleep 0.04; done | "$@"' "$WORK/$1" \
		"${SDP[@]}" "${AT_CLIENT[@]}" socat -u - "TCP:${TARGET:-10.88.0.1:7000},sourceport=7001,reuseaddr" \
		>"$WORK/$1-client.a.started" 3>&-
}

finish_pair() {
	wait_for_exit "$1-client"
	wait_for_exit "$1-server"
	cmp "$WORK/$1" "$WORK/$1.copy"
}

copy() {
	start_counting
	start_pair copy a b
	finish_pair copy
}

# copy_stays SERVER_REASON [CLIENT_REASON]
copy_stays() {
	copy
	assert_stayed_on_tcp "$SIZE"
	assert_logged copy-server "stays on TCP ($1)"
	assert_logged copy-client "stays on TCP (${2:-$1})"
	folder_is_empty
}

@test "containers: the behaviour suite passes on shm" {
	on_two_sides library library behaviour "${NEEDS[@]}" --slice "$(by_size 5 1)"
	folder_is_empty
}

# bats test_tags=full
@test "containers: the behaviour suite passes over IPv6 with the default move_after" {
	use_default_move_after
	FAR_ADDRESS=fd88::2 on_two_sides library library behaviour "${NEEDS[@]}" --slice 3
}

@test "containers: Redis" { redis_serves 100000000; }

# bats test_tags=full,root
@test "containers: ends that share no user, process, mount or IPC namespace move, from the host too" {
	local contained=(unshare --pid --fork --mount-proc --ipc --uts)
	install -m 755 "$LIBSDP" "$WORK/libsdp.so"
	install -o nobody -m 600 "$WORK/key" "$WORK/nobodys.key"
	on host ip address add 10.88.0.3/24 dev bridge0
	AT_SERVER=("${contained[@]}")
	AT_CLIENT=("LD_PRELOAD=$WORK/libsdp.so" "LIBSDP_KEY_FILE=$WORK/nobodys.key" "${contained[@]}"
		setpriv --reuid nobody --regid nogroup --clear-groups unshare --map-root-user)
	copy
	assert_left_tcp "$SIZE" 75
	start_pair second a host
	finish_pair second
	assert_logged second-client "moved to shm"
}

@test "containers: without a folder they stay on TCP, and say so" {
	AT_SERVER=(LIBSDP_SHM_FOLDER=) AT_CLIENT=("LIBSDP_SHM_FOLDER=$WORK/missing")
	[[ ! -e /dev/infiniband ]] || AT_SERVER+=(LIBSDP_TRANSPORTS=shm)
	copy_stays no-folder
	assert_logged copy-client "cannot use shm_folder $WORK/missing: No such file or directory"
}

@test "containers: with different keys they stay on TCP, and say so" {
	"$BUILD/sdp" keygen "$WORK/other.key"
	AT_CLIENT=("LIBSDP_KEY_FILE=$WORK/other.key")
	copy_stays wrong-key
}

# bats test_tags=full
@test "containers: only trust in hosts, at both ends, does without the key" {
	AT_CLIENT=("LIBSDP_KEY_FILE=$WORK/missing")
	copy_stays no-key
	AT_CLIENT+=(LIBSDP_TRUST=hosts)
	copy_stays trust-differs
	AT_SERVER=(LIBSDP_TRUST=hosts)
	copy
	assert_left_tcp "$SIZE" 75
}

# bats test_tags=full
@test "containers: a policy must let the probe through, though only as a request and its answer" {
	on a nft 'add table inet filter; add chain inet filter in { type filter hook input priority 0; }
		add rule inet filter in meta l4proto udp drop'
	copy_stays no-probe
	on a nft flush ruleset
	on b nft 'add table inet filter; add chain inet filter in { type filter hook input priority 0; }
		add rule inet filter in meta l4proto udp ct state new drop'
	copy
	assert_left_tcp "$SIZE" 75
}

# bats test_tags=full
@test "containers: ends that see different addresses stay on TCP" {
	on a nft 'add table ip nat; add chain ip nat in { type nat hook prerouting priority -100; }
		add rule ip nat in tcp dport 8000 redirect to :7000'
	TARGET=10.88.0.1:8000 copy_stays no-peer
}

# Only one network's server has the library, and the other's client, so each finds just the wrong one in the folder.
@test "containers: equal addresses in another network are not taken for the peer's" {
	add_network bridge1 c d
	start_counting
	AT_CLIENT=(LD_PRELOAD=)
	start_pair first a b
	AT_CLIENT=() AT_SERVER=(LD_PRELOAD=)
	start_pair second c d
	finish_pair first
	finish_pair second
	assert_stayed_on_tcp $((2 * SIZE))
	assert_logged first-server "stays on TCP (no-probe)"
}

# bats test_tags=full
@test "containers: two networks with equal addresses both move through one folder" {
	add_network bridge1 c d
	SDP+=(LIBSDP_MOVE_AFTER=0)
	start_pair first a b
	start_pair second c d
	finish_pair first
	finish_pair second
	assert_equal "$(moves_of first-server) $(moves_of second-server)" "1 1"
}

# bats test_tags=full
@test "containers: a killed process's file is in nobody's way, and is removed in time" {
	AT_CLIENT=(LD_PRELOAD=)
	start_pair killed a b
	eventually 30 compgen -G "$WORK/folder/*"
	kill -KILL "$(pid_of killed-server)"
	stop killed-client
	AT_CLIENT=()
	copy
	assert_left_tcp "$SIZE" 75
	run ! folder_is_empty
	touch -d '1 minute ago' "$WORK"/folder/*
	TARGET='[fd88::1]:7000' copy
	assert_left_tcp "$SIZE" 75
	folder_is_empty
}

# The relay has no key. It listens in the client's folder under the server's name, and passes every byte on.
# bats test_tags=full
@test "containers: a relay between two folders does not pass for the peer" {
	local name
	mkdir "$WORK/other"
	AT_SERVER=(LIBSDP_MOVE_AFTER=0) AT_CLIENT=("LIBSDP_SHM_FOLDER=$WORK/other" LIBSDP_MOVE_AFTER=1500)
	start_counting
	start_pair copy a b
	eventually 30 compgen -G "$WORK/folder/*"
	name=$(ls "$WORK/folder")
	start a relay socat "UNIX-LISTEN:$WORK/other/$name" "UNIX-CONNECT:$WORK/folder/$name"
	finish_pair copy
	assert_stayed_on_tcp "$SIZE"
	assert_logged copy-server "stays on TCP (wrong-key)"
}

# start_quitter WAY   Leaves it with a moved connection to a Redis on the other side.
start_quitter() {
	start a redis "${SDP[@]}" LIBSDP_MOVE_AFTER=0 redis-server --port 7000 --protected-mode no --save ''
	wait_for_port a 7000
	start b client "${SDP[@]}" LIBSDP_MOVE_AFTER=0 python3 "$FIXTURES/quitter.py" 10.88.0.1 7000 "$1"
	wait_for_moves client 1
	wait_for_moves redis 1
}

has_key() { on b python3 "$FIXTURES/find_key.py" "$1" "$WORK/key"; }

key_goes_by() {
	start_quitter "$1"
	has_key "$(pid_of client)"
	kill -USR1 "$(pid_of client)"
	eventually 30 grep -q '^done' "$WORK/client.log"
	run -3 has_key "$(sed -n 's/^done //p' "$WORK/client.log")"
}

@test "containers: a forked child has no copy of the key" { key_goes_by fork; }

@test "containers: a process that enters a sandbox has no copy of the key" { key_goes_by sandbox; }

@test "containers: a reload that asks for the key returns what has moved without it" {
	echo 'trust = "hosts"; rules = ( { use = "both"; } );' >"$WORK/rules.conf"
	SDP+=("LIBSDP_CONFIG_FILE=$WORK/rules.conf")
	start_quitter fork
	echo 'rules = ( { use = "both"; } );' >"$WORK/rules.conf"
	on a "$BUILD/sdp" reload "$(pid_of redis)"
	assert_logged redis "returned to TCP (reloaded)"
}

@test "containers: shm_folder must be an absolute path" {
	run -1 env LIBSDP_SHM_FOLDER=run/libsdp "$BUILD/sdp" check
	[[ $output == *'shm_folder must be an absolute path'* ]]
}

@test "containers: sdp doctor tries the folder" {
	run on a env "LIBSDP_SHM_FOLDER=$WORK/folder" "$BUILD/sdp" doctor
	[[ $output == *"containers can meet in $WORK/folder"* ]]
	run -1 on a env "LIBSDP_SHM_FOLDER=$WORK/key" "$BUILD/sdp" doctor
	[[ $output == *"cannot use shm_folder $WORK/key: Not a directory"* ]]
}
