# Gives each test two network namespaces, a and b, that are joined by veth, and share a folder and a key. A third holds the
# bridge between them, as a container engine's host does.
# shellcheck source=tests/helpers/one-host.bash
source "${BASH_SOURCE[0]%/*}/one-host.bash"

declare -gA NAMESPACES

setup() { containers_setup; }
teardown() { containers_teardown; }

containers_setup() {
	one_host_setup
	add_containers
}

add_containers() {
	NAMESPACES=([host]=$NAMESPACE_PID)
	add_network bridge0 a b
	mkdir -m 1777 "$WORK/folder"
	"$BUILD/sdp" keygen "$WORK/key" >/dev/null
	SDP+=("LIBSDP_SHM_FOLDER=$WORK/folder" "LIBSDP_KEY_FILE=$WORK/key")
}

containers_teardown() {
	local side
	for side in "${!NAMESPACES[@]}"; do
		[[ $side == host ]] || kill "${NAMESPACES[$side]}"
	done
	one_host_teardown
}

# add_network BRIDGE FIRST SECOND   Two new sides. Every network has the same addresses.
add_network() {
	local side number=0 holder
	on host ip link add "$1" up type bridge
	for side in "$2" "$3"; do
		# shellcheck disable=SC2016
		exec {holder}< <(exec "${IN_NAMESPACE[@]}" unshare --net sh -c 'echo $$ && exec sleep 3600' 3>&-)
		read -r "NAMESPACES[$side]" <&"$holder"
		exec {holder}<&-
		on host ip link add "to-$side" up master "$1" type veth peer name eth0 netns "${NAMESPACES[$side]}"
		number=$((number + 1))
		on "$side" sh -ec "ip link set lo up; ip link set eth0 up
			ip address add 10.88.0.$number/24 dev eth0; ip address add fd88::$number/64 dev eth0 nodad"
	done
}

# Sets $ENTER.
choose_side() {
	ENTER=("${IN_NAMESPACE[@]}")
	ENTER[2]=${NAMESPACES[$1]}
}

on() {
	choose_side "$1"
	"${ENTER[@]}" "${@:2}" </dev/null 3>&-
}

address() { if [[ $1 == a ]]; then echo 10.88.0.1; else echo 10.88.0.2; fi; }

start_group() {
	choose_side "$1"
	setsid "${ENTER[@]}" "${@:3}" </dev/null &>"$2" &
	echo $!
	disown
}

# What the bridges' ports have received, less Ethernet's headers, and what has crossed a's loopback.
tcp_bytes() {
	awk '$1 ~ /^to-/ { print $3, $2 - 14 * $3 } $1 == "lo:" { print $3, $2 }' "/proc/"{"$NAMESPACE_PID","${NAMESPACES[a]}"}/net/dev |
		tcp_payload_of_packets
}
