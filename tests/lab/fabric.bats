#!/usr/bin/env bats
# Connection managers, unequal hosts, many connections and several rails.
# bats file_tags=guests
# shellcheck disable=SC2034,SC2030,SC2031 # traffic.bash and suite.bash read SERVER, CLIENT, HOST and SETTINGS

load ../helpers/lab
load ../support/suite
load ../verbs/traffic

# use_ports RANGE MOST_IN_TIME_WAIT
use_ports() { on_both sysctl -qw "net.ipv4.ip_local_port_range=$1" "net.ipv4.tcp_max_tw_buckets=$2"; }

# scm cannot listen on a port that a socket in TIME_WAIT shares, so these tests use ports that have none.
setup() {
	lab_setup
	use_ports "2000 9999" 0
}

# Tests list in $UNDO what to run on both guests afterwards.
teardown() {
	lab_teardown
	use_ports "32768 60999" 8192
	[[ -z ${UNDO:-} ]] || on_both sh -c "$UNDO; true"
}

# moves_by MANAGER
moves_by() {
	copy 100000 "$(by_size 10 40)"
	assert_logged client "by $1:"
	assert_logged server "by $1:"
}

add_second_rail() {
	UNDO='nft delete table inet sdp_drop 2>/dev/null; rdma link delete rxe1'
	add_device a 1
	add_device b 1
}

# drop_roce_where SIDE CONDITION
drop_roce_where() {
	on "$1" nft "add table inet sdp_drop
		add chain inet sdp_drop input { type filter hook input priority -10; }
		add rule inet sdp_drop input udp dport 4791 $2 drop"
}

# behaviour_by MANAGER ROLE [SETTING...]   Every case, with the near end in that role.
behaviour_by() {
	SETTINGS=("LIBSDP_CM=$1" "${@:3}")
	on_both modprobe tls
	on_two_sides library library behaviour --patience 40 --with root --with io_uring --with tls --role "$2"
}

# bats test_tags=full
@test "fabric: the behaviour suite passes under cma alone" { behaviour_by cma client; }

# bats test_tags=full
@test "fabric: the behaviour suite passes under scm alone" { behaviour_by scm server; }

# bats test_tags=full
@test "fabric: the behaviour suite passes under ucm alone" { behaviour_by ucm client; }

# bats test_tags=full
@test "fabric: the behaviour suite passes with iWARP's way of sending" {
	behaviour_by cma server LIBSDP_WRITE_WITH_IMMEDIATE=false
}

@test "fabric: scm works without /dev/infiniband/rdma_cm" {
	UNDO='mv /dev/rdma_cm.away /dev/infiniband/rdma_cm'
	on_both mv /dev/infiniband/rdma_cm /dev/rdma_cm.away
	SDP+=(LIBSDP_CM=scm)
	moves_by scm
}

@test "fabric: a client whose port another socket shares stays on TCP under scm, and moves by cma" {
	on b sysctl -qw "net.ipv4.ip_local_port_range=1500 1500"
	PORT=$(free_port)
	start a other_server socat -u "TCP-LISTEN:$PORT" /dev/null
	wait_for_port a "$PORT"
	start b other_client socat -u "TCP:$(address a):$PORT" /dev/null
	eventually 60 on b sh -c 'ss -Htn "sport = 1500" | grep -q ESTAB'
	CLIENT=(LIBSDP_CM=scm)
	start_asking 1
	await client "stays on TCP (resources)"
	finish client
	finish server
	CLIENT=()
	moves_by cma
}

@test "fabric: ucm has one datagram queue pair a process, and connects with a fifth of the packets dropped" {
	UNDO='nft delete table inet sdp_drop'
	drop_roce_where a 'numgen random mod 5 == 0'
	drop_roce_where b 'numgen random mod 5 == 0'
	SDP+=(LIBSDP_CM=ucm)
	start_asking 8
	await client "by ucm:" 8
	await server "by ucm:" 8
	assert_equal "$(count_resources a qp 'type UD') $(count_resources b qp 'type UD')" "1 1"
	finish client
}

# bats test_tags=full
@test "fabric: the first manager that both ends allow wins" {
	SERVER=("LIBSDP_CM=cma,ucm,scm")
	CLIENT=("LIBSDP_CM=scm,ucm")
	moves_by ucm
}

# bats test_tags=full
@test "fabric: ends with no manager in common stay on TCP, and say why" {
	SERVER=(LIBSDP_CM=cma)
	CLIENT=(LIBSDP_CM=ucm)
	start_asking 2
	for end in client server; do
		await $end "stays on TCP (no-manager)" 2
		assert_equal "$(lines_in $end 'no RDMA between') $(lines_in $end 'moved to')" "1 0"
	done
	assert_logged server "cma here, ucm there"
	finish client
}

@test "fabric: with TCP on a wire that has no RDMA device, the stream moves to the other" {
	HOST=$(address a wire2)
	moves_by scm
}

# bats test_tags=full
@test "fabric: ports that cannot talk stay on TCP, and one message names hosts, devices and cause" {
	SDP+=(LIBSDP_CM=scm)
	CLIENT=(LIBSDP_GID_INDEX=0) # the link-local IPv6 address
	start_asking 2
	await server "stays on TCP (ports-differ)" 2
	assert_equal "$(lines_in server 'between lab-a (rxe0 port 1) and lab-b (rxe0 port 1) (ports-differ): their GIDs')" 1
	finish client
}

# bats test_tags=full
@test "fabric: guests with different MTUs talk, by each manager" {
	UNDO='ip link set eth0 mtu 9000'
	on b ip link set eth0 mtu 1500
	for manager in cma scm ucm; do
		SDP+=("LIBSDP_CM=$manager")
		moves_by $manager
		assert_logged server "mtu 1024"
	done
}

# bats test_tags=full
@test "fabric: a devices entry changes what the queue pair is created with" {
	cat >"$WORK/rules" <<-END
		devices = ( { vendor = 0x2c9; queue_depth = 99; }, { vendor = 0xffffff; mtu = 512; inline_size = 0; queue_depth = 16; } );
		rules = ( { use = "both"; } );
	END
	SERVER=("LIBSDP_CONFIG_FILE=$WORK/rules" STRICT_REPORT=1)
	start_asking 1
	await client "moved to verbs"
	asking_goes_by_roce 1000
	assert_logged server "strict: queue pair of depth 16, inline 0"
	assert_logged client "mtu 512"
	finish client
}

@test "fabric: iWARP's way of sending carries small, large and zero-copy messages" {
	SDP+=(LIBSDP_WRITE_WITH_IMMEDIATE=false)
	copy 8 20000
	assert_logged client "write and send"
	copy 1048576 8
}

@test "fabric: iWARP's way of sending never finds the reader without a receive" {
	local counter=/sys/class/infiniband/rxe0/ports/1/hw_counters/send_rnr_err before
	before=$(on a cat $counter)
	SERVER=(LIBSDP_WRITE_WITH_IMMEDIATE=false)
	send_to_stopped_reader
	assert_left_tcp $((2400 * 8))
	assert_equal "$(on a cat $counter)" "$before"
}

has_moved_at_least() { (($(count_resources "$1" qp 'type RC state RTS') >= $2)); }

# bats test_tags=full
@test "fabric: 1,000 busy connections move, on one shared receive queue, and leave nothing behind" {
	# On a loaded machine a guest takes seconds to acknowledge a burst of a thousand.
	SDP+=(LIBSDP_ACK_TIMEOUT=20)
	# The default, a quarter of a guest's RAM, holds the rings of about 730.
	SDP+=(LIBSDP_MEMORY_LIMIT=1G)
	start_asking 1000
	await client "moved to verbs" 1000 400
	await server "moved to verbs" 1000
	# Where a round takes over a second, answers lie unread for as long. Those connections return once, and move again.
	eventually 400 asking_goes_by_roce 4000
	for side in a b; do
		eventually 400 has_moved_at_least $side 1000
		# The kernel cannot list a receive queue that so many use.
		assert_equal "$(on $side rdma resource | grep -o 'srq [0-9]*')" "srq 1"
	done
	finish client
	eventually 120 holds_nothing a
}

# Sets $FIRST and $SECOND: the packets that a's two devices have received.
count_rails() {
	{ read -r FIRST && read -r SECOND; } < <(count roce a)
}

rails_carry() {
	local first=$FIRST second=$SECOND
	sleep 1
	count_rails
	[[ "$((FIRST - first > 50)) $((SECOND - second > 50))" == "$*" ]]
}

@test "fabric: two rails both carry traffic, and when one is cut it all ends up on the other" {
	add_second_rail
	start_asking 4
	await client "moved to verbs" 4
	count_rails
	eventually 30 rails_carry 1 1
	drop_roce_where a 'iifname eth0'
	await client "returned to TCP (link)"
	eventually 60 all_on_second_rail
	eventually 30 asking_goes_by_roce 1000
	eventually 30 rails_carry 0 1
	finish client
}

all_on_second_rail() { (($(resources b qp | grep -c 'link rxe1/1 .*state RTS') == 4)); }

# bats test_tags=full
@test "fabric: settings choose the port, service level and traffic class" {
	add_second_rail
	drop_roce_where a 'ip dscp != 26'
	drop_roce_where b 'ip dscp != 26'
	SDP+=(LIBSDP_RDMA_PORTS=rxe1:1 LIBSDP_TRAFFIC_CLASS=104 LIBSDP_SERVICE_LEVEL=3 LIBSDP_PARTITION_KEY=0xffff)
	moves_by scm
	assert_logged client "rxe1 port 1 (vendor"
}

# bats test_tags=full
@test "fabric: scm uses the GID of TCP's address, and the port's own traffic class" {
	local port=/sys/kernel/config/rdma_cm/rxe0/ports/1
	UNDO="nft delete table inet sdp_drop; ip -4 address flush dev eth0 to 10.77.7.0/24
		echo 0 >$port/default_roce_tos; rmdir ${port%/ports/1}"
	on a ip address add 10.77.7.1/24 dev eth0
	on b ip address add 10.77.7.2/24 dev eth0
	on_both sh -c "modprobe rdma_cm; mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
		mkdir ${port%/ports/1} && echo 104 >$port/default_roce_tos"
	for side in a b; do
		drop_roce_where $side 'ip dscp != 26'
		drop_roce_where $side 'ip saddr != 10.77.7.0/24'
	done
	HOST=10.77.7.1
	SDP+=(LIBSDP_CM=scm)
	moves_by scm
}

# devices_open NAME
devices_open() { on "$(side_of "$1")" find "/proc/$(pid_of "$1")/fd" -lname '/dev/infiniband/uverbs*' | wc -l; }

# bats test_tags=full
@test "fabric: a device that rdma_ports leaves out is not opened, by librdmacm either" {
	add_second_rail
	SDP+=(LIBSDP_RDMA_PORTS=rxe0:1)
	start_asking 1
	await server "by cma:"
	assert_equal "$(devices_open server) $(devices_open client)" "2 2"
	finish client
}

# bats test_tags=full
@test "fabric: where scm finds that the ports differ, cma still gets its turn" {
	UNDO="hostname | grep -q lab-b && ip address add $(address b)/24 dev eth0"
	on b ip -4 address flush dev eth0 # so its default GID is of another kind than a's
	SDP+=("LIBSDP_CM=scm,cma" SIMPLE_LIBSDP=1 LIBSDP_MOVE_DEADLINE_MS=60000)
	PORT=$(free_port)
	start a server "${SDP[@]}" socat -u "TCP6-LISTEN:$PORT" /dev/null
	wait_for_port a "$PORT"
	start_counting
	on b "${SDP[@]}" socat -u /dev/zero,readbytes=1000000 "TCP6:[$(address a ipv6)]:$PORT"
	wait_for_exit server
	assert_left_tcp 1000000
	assert_logged server "by cma:"
}

# bats test_tags=full
@test "fabric: and if cma fails too, both ends say that the ports differ" {
	SDP+=("LIBSDP_CM=scm,cma")
	CLIENT=(LIBSDP_GID_INDEX=0)
	start_asking 1
	await server "stays on TCP (ports-differ)"
	await client "stays on TCP (ports-differ)"
	finish client
}

# leaves_plain_client_alone SECONDS   For that long after the first attempt, which takes 3.
leaves_plain_client_alone() {
	start_server echo
	start_counting
	start b plain "$TRAFFIC" ask "$(address a)" "$PORT" 4 0
	await server "stays on TCP (no-peer)"
	sleep "$1"
	local packets
	packets=$(roce_packets_counted)
	report "$packets RoCE packets, both ways"
	((packets > 0 && packets <= 30))
	start_client ask 1 0
	await client "by cma:"
	finish client
	finish plain
}

@test "fabric: a busy client without the library is left alone, and one with it still moves" {
	leaves_plain_client_alone 0
}

# bats test_tags=full
@test "fabric: in a minute, a busy client without the library sees at most 30 RoCE packets" {
	leaves_plain_client_alone 57
}

# bats test_tags=full
@test "fabric: behind a firewall that drops scm, a client that grows busy late still moves" {
	UNDO='nft delete table inet sdp_drop'
	on b nft 'add table inet sdp_drop
		add chain inet sdp_drop input { type filter hook input priority -10; }
		add rule inet sdp_drop input iifname eth0 tcp flags == syn drop'
	SERVER=(LIBSDP_MOVE_AFTER=0)
	CLIENT=(LIBSDP_MOVE_AFTER=4000)
	start_server echo
	start_client ask 1 0
	await client "by cma:"
	finish client
}

@test "fabric: cma neither waits for ibacm nor keeps a socket to it" {
	UNDO='rm -f /run/ibacm.sock'
	start a ibacm socat -u UNIX-LISTEN:/run/ibacm.sock "CREATE:$WORK/asked"
	eventually 30 on a test -S /run/ibacm.sock
	moves_by cma
	[[ ! -e $WORK/asked ]]
}
