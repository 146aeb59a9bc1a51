#!/usr/bin/env bats
# The reasons that arise between hosts. See ../reasons.bats.
# bats file_tags=full
# shellcheck disable=SC2016,SC2030,SC2031,SC2034
load ../helpers/lab
load ../helpers/reasons

teardown() {
	local status=0
	reason_test_was_whole || status=1
	lab_teardown
	[[ -z ${UNDO:-} ]] || eval "$UNDO"
	return $status
}

use_keys() {
	"$BUILD/sdp" keygen "$WORK/key"
	SDP+=(LIBSDP_TRUST=key "LIBSDP_KEY_FILE=$WORK/key")
}

@test "reason no-device: a device to use; and the peer is told" {
	start_server
	start_client LIBSDP_RDMA_PORTS=missing
	shows client
	shows_peer server no-device
	start_client
	moves
}

# bats test_tags=guests
@test "reason unreachable: a firewall that lets RoCE through" {
	UNDO='restore_roce b'
	drop_roce b
	start_pair
	shows server
	shows client
	restore_roce b
	moves
}

# bats test_tags=guests
@test "reason unreachable: cma alone, on a wire that has no RDMA device; then scm" {
	HOST=$(address a wire2)
	start_pair LIBSDP_CM=cma
	shows client
	shows_peer server unreachable
	run -1 grep "in common" "$WORK"/{server,client}.log
	start_pair LIBSDP_CM=cma,scm
	moves
}

@test "reason no-manager: a common one" {
	start_server LIBSDP_CM=cma
	start_client LIBSDP_CM=ucm
	shows client
	start_client LIBSDP_CM=ucm,cma
	moves
}

# bats test_tags=guests
@test "reason ports-differ: another gid_index" {
	start_server LIBSDP_CM=scm
	start_client LIBSDP_CM=scm LIBSDP_GID_INDEX=0
	shows client
	start_client LIBSDP_CM=scm
	moves
}

# bats test_tags=guests
@test "reason tunnel: a bypass at both ends; and the peer is told, by either end" {
	UNDO='on_both ip link delete vx0'
	on_both sh -ec 'case $(hostname) in *a) me=1 you=2 ;; *) me=2 you=1 ;; esac
		ip link add vx0 type vxlan id 7 dstport 4789 remote 10.77.1.$you
		ip address add 10.78.0.$me/24 dev vx0
		ip link set vx0 up'
	HOST=10.78.0.1
	start_server
	start_client LIBSDP_TUNNEL=bypass
	shows server
	shows_peer client tunnel
	start_server LIBSDP_TUNNEL=bypass
	start_client
	shows client
	shows_peer server tunnel
	start_client LIBSDP_TUNNEL=bypass
	moves
}

@test "reason no-key: the key at both ends" {
	use_keys
	start_server
	start_client "LIBSDP_KEY_FILE=$WORK/missing"
	shows client
	start_client
	moves
}

@test "reason wrong-key: one key" {
	use_keys
	"$BUILD/sdp" keygen "$WORK/other"
	start_server
	start_client "LIBSDP_KEY_FILE=$WORK/other"
	shows client
	start_client
	moves
}

@test "reason trust-differs: the same trust" {
	use_keys
	start_server
	start_client LIBSDP_TRUST=hosts
	shows client
	start_client
	moves
}

# bats test_tags=guests
@test "reason kernel-family: it needs no remedy" {
	on_both modprobe smc
	start_pair LIBSDP_TRANSPORTS=smc
	shows client
	has_no_remedy
}

# bats test_tags=guests
@test "reason link: the link comes back; and it is counted" {
	UNDO='restore_roce a'
	start_pair
	is_moved
	tell client 'busy = False'
	drop_roce a
	tell client 'ping()'
	shows client
	sdp_at client stat --prometheus --by-program /tmp/counters$$ | grep -x 'libsdp_program_link_failures_total{program="python3"} 1'
	restore_roce a
	tell client 'busy = True'
	moves
}

@test "reason unsettled: a parent that is not stopped" {
	start_pair
	is_moved
	tell client "parent = os.getpid()
if os.fork(): os.kill(parent, 19)
while open(f'/proc/{parent}/stat').read().split()[2] != 'T': time.sleep(0.01)
print('child', os.getpid(), flush=True)
libc.fdopen(s.fileno(), b'r')"
	PID=$(sed -n 's/^child //p' "$WORK/client.log") shows client
	on b kill -KILL "$(pid_of client)"
	start_client
	moves
}

@test "reason owner-gone: a parent that lives" {
	start_pair
	is_moved
	tell client "parent = os.getpid()
if os.fork(): os.kill(parent, 9)
while os.getppid() == parent: time.sleep(0.01)
print('child', os.getpid(), flush=True)"
	PID=$(sed -n 's/^child //p' "$WORK/client.log") shows client
	start_client
	moves
}
