# For tests between the lab's two hosts, a and b. tests/run brings the lab up.
# shellcheck disable=SC2120 # only the tests name a side
# shellcheck source=tests/helpers/common.bash
source "${BASH_SOURCE[0]%/*}/common.bash"

LAB=$ROOT/tests/lab/lab
# shellcheck disable=SC2034
FAST_PATH=verbs

setup() { lab_setup; }
teardown() { lab_teardown; }

lab_setup() {
	"$LAB" status
	begin_test "$("$LAB" folder)"
	# The second library puts tests/verbs/strict.c in front of libibverbs.
	SDP+=(LIBSDP_TRUST=hosts "LD_PRELOAD=$LIBSDP $BUILD/tests/verbs_strict_hook.so")
}

lab_teardown() {
	[[ -z ${COUNTS_ONE_PORT:-} ]] || on_both nft delete table inet sdp_count
	end_test
}

on() { "$LAB" run "$@" 3>&-; }

# on_both COMMAND...   At the same time; prints a's output, then b's.
on_both() {
	local pid from_b status=0
	on a "$@" &
	pid=$!
	from_b=$(on b "$@") || status=$?
	wait "$pid" || status=$?
	[[ -z $from_b ]] || echo "$from_b"
	return "$status"
}

# Sets $AS_USER: the words that run a command as an ordinary user.
use_ordinary_user() {
	# shellcheck disable=SC2034
	AS_USER=(env -C "$WORK" setpriv --reuid "${LAB_USER:-user}" --regid "${LAB_USER:-user}" --init-groups)
}

address() { "$LAB" address "$@"; }

start_group() { "$LAB" start "$@"; }

stop_groups() { "$LAB" stop "$@"; }

# The TCP payload that the sides (both, by default) have received from the wires.
tcp_bytes() { count tcp "$@" | tcp_payload_of_packets; }

# start_counting_port PORT   For small payloads. A server that is too early for cma asks by scm, which takes over a
# kilobyte of TCP.
start_counting_port() {
	start_counting
	COUNTS_ONE_PORT=1
	on_both nft "flush chain inet sdp_count input
		add rule inet sdp_count input iif != lo tcp sport $1 counter name segments accept
		add rule inet sdp_count input iif != lo tcp dport $1 counter name segments"
}

# The RoCE packets that the sides (both, by default) have received.
roce_packets() { count roce "$@" | awk '{ sum += $1 } END { printf "%.0f\n", sum }'; }

count() {
	if (($# > 1)); then on "$2" "$ROOT/tests/lab/count" "$1"; else on_both "$ROOT/tests/lab/count" "$1"; fi
}

# No RoCE packet holds more than 4096 bytes.
assert_fast_path_carried() {
	local packets
	packets=$(roce_packets_counted)
	((packets * 4096 >= $1)) || fail "$packets RoCE packets cannot have carried $1 bytes"
}

# drop_roce SIDE   That side hears no RoCE until restore_roce; TCP goes on.
drop_roce() {
	on "$1" nft 'add table inet sdp_drop
		add chain inet sdp_drop input { type filter hook input priority -10; }
		add rule inet sdp_drop input udp dport 4791 drop'
}

restore_roce() { on "$1" nft 'add table inet sdp_drop; delete table inet sdp_drop'; }

# add_device SIDE [WIRE]   Wire 0, the default, is rxe0 on eth0; wire 1 is rxe1 on eth1.
add_device() {
	local wire=${2:-0}
	on "$1" sh -c "[ -e /sys/class/infiniband/rxe$wire ] || rdma link add rxe$wire type rxe netdev eth$wire"
}

delete_device() { on "$1" rdma link delete "rxe${2:-0}"; }
