#!/usr/bin/env bats
# The library's guards on one host: strangers, a peer that breaks the protocol, I/O that it cannot see, and `sdp` rules.
# shellcheck disable=SC2016 # the quoted scripts expand their own arguments

load helpers/one-host
load support/suite

NEEDS=()
((UID != 0)) || NEEDS=(--with root)

# With the default move_after.
guards() { on a "${SDP[@]}" "${SETTINGS[@]}" "$BUILD/tests/guards" run --quiet --path shm "${NEEDS[@]}" "$@"; }

# insisting ROLE ARGUMENT...   The near end has that role, and the rule `sdp`.
insisting() {
	use_rules "{ use = \"sdp\"; role = \"$1\"; }, { use = \"both\"; }"
	guards --role "$@"
}

# in_own_namespaces SCRIPT COMMAND...   The script runs as root of new mount and network namespaces.
in_own_namespaces() { on a unshare --map-root-user --mount --net bash -ec "ip link set lo up; $1" - "${@:2}"; }

@test "guards: a stranger at the meeting point gets nothing, and the connection works on" {
	guards --repeat "$(by_size 1 10)" 'strangers.*'
}

@test "guards: a peer that breaks the protocol is reset, and one of another version stays on TCP" {
	guards --repeat "$(by_size 1 20)" --except 'insisting_*' 'bad_peer.*'
}

@test "guards: a passed descriptor whose close blocks stalls nothing" {
	guards --repeat "$(by_size 1 10)" 'lingering.*'
}

@test "guards: raw reads and writes keep a connection on TCP, or reset it" {
	guards --repeat "$(by_size 3 50)" --patience 5 'unseen.*'
}

@test "guards: the hello and the ring's checks survive fuzzing" {
	cd "$WORK"
	mkdir corpus
	printf 'libsdp\0\0\3\0\0\0\0\0\2\0' >corpus/hello
	"$BUILD/tests/guards_fuzz" -max_total_time="$(by_size 3 120)" -max_len=512 -timeout=20 -verbosity=0 corpus
}

@test "guards: an sdp client moves with a peer that would not have moved yet" {
	insisting client --except 'plain_peer_*' 'insisting*'
}

@test "guards: an sdp server moves with a peer that would not have moved yet" {
	insisting server --slice "$(by_size 3 1)" --except 'plain_peer_*' 'insisting*'
}

@test "guards: an sdp end resets a peer without the library, and logs one line" {
	SETTINGS=(LIBSDP_MOVE_DEADLINE_MS=200 LIBSDP_LOG_LEVEL=9)
	insisting client 'plain_peer_*'
	insisting server 'plain_peer_*'
}

@test "guards: a connection to the host's own address moves" {
	local address
	for address in 192.0.2.1 2001:db8::1; do
		in_own_namespaces 'ip address add "$1" dev lo
			"${@:2}" serve "$1" | { read -r port; "${@:2}" run --quiet --path shm --peer "$1" --port "$port" peek_blocks; }' \
			"$address" "${SDP[@]}" "$BUILD/tests/behaviour"
	done
}

@test "guards: no file or name is left behind, whoever is killed" {
	on a strace -f -qq -e signal=none -e trace=%file,bind -o "$WORK/trace" \
		"${SDP[@]}" LIBSDP_MOVE_AFTER=0 "$BUILD/tests/streams" run --quiet --path shm 'kill.*'
	grep -q 'sun_path=@"libsdp/' "$WORK/trace"
	run -1 grep -E 'O_CREAT|O_TMPFILE|sun_path="| (creat|mkdir|mknod|link|symlink|rename)[a-z0-9]*\(' "$WORK/trace"
	assert_equal "$(on a ss -Hxa | grep libsdp)" ""
}

# The cgroup's files are a mock.
@test "guards: a wait spins under a cgroup quota, but not while the cgroup is being throttled or is out of sight" {
	in_own_namespaces 'mount -t tmpfs none /sys/fs/cgroup; "$@"' \
		"${SDP[@]}" LIBSDP_SPIN_US=1000000 LIBSDP_MOVE_AFTER=0 "$BUILD/tests/guards" run --quiet --path shm 'spinning.*'
}
