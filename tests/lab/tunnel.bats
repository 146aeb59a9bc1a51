#!/usr/bin/env bats
# A stream that TCP routes through a tunnel stays in it. The tunnels run over the second wire.
# bats file_tags=guests
# shellcheck disable=SC2016,SC2030,SC2031
load ../helpers/lab
load ../helpers/copy

# both_run SCRIPT   In it, $me is this side's number and $you the other's.
both_run() { on_both sh -ec 'case $(hostname) in *a) me=1 you=2 ;; *) me=2 you=1 ;; esac; '"$1"; }

setup() {
	lab_setup
	SDP+=(LIBSDP_CM=scm LIBSDP_MOVE_AFTER=0)
	PORT=$(free_port)
}

teardown() {
	lab_teardown
	both_run 'ip -force -batch - 2>/dev/null <<-END || true
		link delete group 77
		link set eth1 up
		address replace 10.77.1.$me/24 dev eth1
		route flush proto 77
		xfrm policy flush
		xfrm state flush
	END
	while ip rule delete priority 77 2>/dev/null; do :; done
	ip route flush table 77 2>/dev/null || true; ip -6 route flush proto 77; echo 9000 >/proc/sys/net/ipv6/conf/eth0/mtu'
}

# Gives a the addresses 10.78.0.1 and fd78::1 on wg0, and b the same with 2.
add_wireguard() {
	local number
	for number in 1 2; do wg genkey | tee "$WORK/private$number" | wg pubkey >"$WORK/public$number"; done
	both_run "cd $WORK"'
		ip link add wg0 group 77 type wireguard
		wg set wg0 listen-port 51820 private-key /dev/stdin peer "$(cat public$you)" endpoint 10.77.1.$you:51820 \
			allowed-ips 0.0.0.0/0,::/0 <private$me
		printf "%s\n" "address add 10.78.0.$me/24 dev wg0" "address add fd78::$me/64 dev wg0 nodad" "link set wg0 up" | ip -batch -'
}

# start_tunnelled_copy RULE_AT_A RULE_AT_B   What each end's rule says beside its `use`.
start_tunnelled_copy() {
	rm -f "$WORK"/{stop,sent,received}
	PORT=$(free_port)
	use_rules "{ use = \"both\"; $1 }"
	start_receiver "${SDP[@]}"
	use_rules "{ use = \"both\"; $2 }"
	start b sender python3 -IS "$FIXTURES/paced_copy.py" send "$WORK" "${SDP[@]}" socat -b 65536 -t 30 - "TCP:10.78.0.1:$PORT"
	eventually 30 has_copied 1
}

tunnel_bytes() { on a cat /sys/class/net/wg0/statistics/rx_bytes; }

# copy_stays_in_tunnel NAME...   Those ends give the reason.
copy_stays_in_tunnel() {
	local name before
	for name; do eventually 30 grep -qF "stays on TCP (tunnel)" "$WORK/$name.log"; done
	before=$(tunnel_bytes)
	watch_copy
	(($(tunnel_bytes) - before >= WINDOW / 2)) || fail "the tunnel did not carry the copy"
	finish_copy
	assert_equal "$(roce_packets_counted) $(moves_of sender) $(moves_of receiver)" "0 0 0"
}

serve() {
	start a server socat "TCP6-LISTEN:$PORT,fork,ipv6only=0" PIPE
	wait_for_port a "$PORT"
}

# verdict_is REASON ADDRESS [OPTION...]   For a connection from b to a.
verdict_is() { assert_equal "${*:2}: $(on b "$BUILD/tests/route_probe" "$2" "$PORT" "${@:3}")" "${*:2}: $1"; }

BYPASS='tunnel = "bypass";'

@test "tunnel: a copy stays in WireGuard under scm, and moves once both rules allow it" {
	add_wireguard
	start_tunnelled_copy '' ''
	copy_stays_in_tunnel sender receiver
	start_tunnelled_copy "$BYPASS" "$BYPASS"
	wait_for_moves sender 1
	before=$(tunnel_bytes)
	watch_copy
	assert_fast_path_carried $((WINDOW / 2))
	(($(tunnel_bytes) - before < WINDOW / 10))
	finish_copy
}

# bats test_tags=full
@test "tunnel: either end's refusal is enough" {
	add_wireguard
	start_tunnelled_copy "$BYPASS" ''
	copy_stays_in_tunnel sender
	start_tunnelled_copy '' "$BYPASS"
	copy_stays_in_tunnel receiver
}

@test "tunnel: the route is the socket's own, whatever selects it" {
	add_wireguard
	serve
	on b sh -ec 'ip route add default dev wg0 table 77
		for selector in "fwmark 5" "from 10.77.1.2" "uidrange 4711-4711" "tos 0x10"; do
			ip rule add priority 77 $selector to 10.77.0.1 table 77
		done'
	verdict_is none 10.77.0.1
	verdict_is none ::ffff:10.77.0.1
	verdict_is none fd77::1
	verdict_is tunnel fd78::1
	verdict_is tunnel ::ffff:10.78.0.1
	verdict_is none 10.77.0.1 mark=6
	for option in mark=5 source=10.77.1.2 owner=4711 tos=0x10 device=wg0; do verdict_is tunnel 10.77.0.1 "$option"; done
	verdict_is forbidden 10.77.0.1 no-netlink

	on b ip rule add priority 77 ipproto tcp dport "$PORT" to 10.77.0.1 table 77
	verdict_is tunnel 10.77.0.1
	on b ip route add 10.77.1.1 proto 77 nexthop dev eth1 weight 256 nexthop dev wg0 weight 1
	verdict_is tunnel 10.77.1.1
}

# stack 'IP COMMAND'...   Runs them on both sides; they end with a device `top`, which gets the address 10.79.0.N.
stack() {
	both_run "ip link delete group 77 2>/dev/null || true
		$(printf 'ip %s\n' "$@" 'link set top group 77 up' 'address add 10.79.0.$me/24 dev top')"
}

@test "tunnel: a VLAN or bridge counts as what it is made of, and a tunnel may look like Ethernet" {
	local vxlan='type vxlan id 7 remote 10.77.0.$you dstport 4789'
	serve
	stack 'link add vlan link eth1 group 77 up type vlan id 7' 'link add top type bridge' 'link set vlan master top'
	verdict_is none 10.79.0.1
	on b sh -ec 'modprobe tun; ip tuntap add tap0 mode tap; ip link set tap0 group 77 master top'
	verdict_is tunnel 10.79.0.1
	stack "link add top $vxlan"
	verdict_is tunnel 10.79.0.1
	stack "link add low group 77 up $vxlan" 'link add top link low type vlan id 7'
	verdict_is tunnel 10.79.0.1
}

# bats test_tags=full
@test "tunnel: a bond of Ethernet is none; geneve, gretap and a route that encapsulates are" {
	serve
	stack 'link add top type geneve id 7 remote 10.77.0.$you'
	verdict_is tunnel 10.79.0.1
	stack 'link add top type gretap remote 10.77.0.$you'
	verdict_is tunnel 10.79.0.1
	on b ip route add 10.77.1.1 proto 77 encap ip id 7 dst 10.77.0.1 dev eth1
	verdict_is tunnel 10.77.1.1
	stack 'link add top type bond mode active-backup' 'link set eth1 down' 'link set eth1 master top'
	verdict_is none 10.79.0.1
}

@test "tunnel: IPsec shows without privilege, and a small MTU is not taken for it" {
	serve
	on b sh -ec 'ip route add 10.77.0.1 proto 77 dev eth0 mtu 1400; echo 1400 >/proc/sys/net/ipv6/conf/eth0/mtu'
	verdict_is none 10.77.0.1
	verdict_is none fd77::1
	both_run 'for net in 10.77.0. fd77::; do
		for way in "src ${net}1 dst ${net}2" "src ${net}2 dst ${net}1"; do
			ip xfrm state add $way proto esp spi 77 enc "cbc(aes)" 0x0123456789abcdef0123456789abcdef
		done
		ip xfrm policy add src $net$me dst $net$you proto tcp dir out tmpl proto esp
	done'
	verdict_is tunnel 10.77.0.1
	verdict_is tunnel fd77::1
	verdict_is none 10.77.1.1
}
