#!/usr/bin/env bats
# The lab itself, and the counters by which the other tests judge.
# shellcheck disable=SC2016,SC2154

load ../helpers/lab

@test "lab: words, output and exit status pass through unchanged" {
	run -7 --separate-stderr on b sh -c 'printf "[%s]" "$@"; echo oops >&2; exit 7' sh "it's" '$HOME *' '' $'a\nb'
	assert_equal "$output" $'[it\'s][$HOME *][][a\nb]'
	assert_equal "$stderr" oops
}

@test "lab: the counters tell RoCE from TCP" {
	local port
	port=$(free_port)
	start_counting
	start a rping rping -s -a "$(address a)" -p "$port" -C 50 -S 40000
	eventually 30 on a sh -c "rdma resource show cm_id | grep -q 'LISTEN.*:$port'"
	on b rping -c -a "$(address a)" -p "$port" -C 50 -S 40000
	assert_left_tcp 4000000 3>/dev/null

	start a sink socat -u "TCP-LISTEN:$port" /dev/null
	wait_for_port a "$port"
	start_counting
	on b socat -u /dev/zero,readbytes=4000000 "TCP:$(address a):$port"
	wait_for_exit sink
	assert_stayed_on_tcp 4000000
	run ! assert_left_tcp 4000000 3>/dev/null
}

# send_by_tcp PORT BYTES   From b to a, and back.
send_by_tcp() {
	start a "echo$1" socat "TCP-LISTEN:$1" PIPE
	wait_for_port a "$1"
	on b sh -c 'head -c "$1" /dev/zero | socat -t 30 - "TCP:$0" >/dev/null' "$(address a):$1" "$2"
}

@test "lab: the counter for one port sees both its directions, and no other port" {
	local port counted
	port=$(free_port)
	start_counting_port "$port"
	send_by_tcp "$port" 10000
	send_by_tcp "$(free_port)" 30000
	counted=$(tcp_bytes_counted)
	((counted >= 20000 && counted < 50000)) || fail "$counted bytes were counted"
}

# bats test_tags=full
@test "lab: a program rebuilt on the host is seen at once with no reboot" {
	local program=$BUILD/tests/rebuilt-$$
	cp /bin/sleep "$program"
	on a "$program" 0
	rm "$program"
	cp /bin/echo "$program"
	run on a "$program" new
	rm "$program"
	assert_equal "$output" new
}

# bats test_tags=full,guests
@test "lab: the guests have an ordinary user, a second wire and the modules that tests need" {
	run -0 "$LAB" run-user a sh -c 'touch "$0/mine" && id -un' "$WORK"
	assert_equal "$output" user
	on a modprobe -a unix_diag tcp_diag nf_tables tls smc
	on b busybox ping -c 1 "$(address a wire2)"
	on b busybox ping -c 1 "$(address a ipv6)"
}

# bats test_tags=full,guests
@test "lab: SMC-R carries a stream over RoCE once it is set up" {
	local port family=43
	port=$(free_port)
	"$LAB" smc
	start a sink python3 -c "
import socket
listener = socket.socket(socket.AF_INET, fileno=socket.socket($family).detach())
listener.bind(('', $port))
listener.listen()
print(len(listener.accept()[0].makefile('rb').read(4000000)))"
	wait_for_port a "$port"
	start_counting
	on b python3 -c "
import socket
sender = socket.socket(socket.AF_INET, fileno=socket.socket($family).detach())
sender.connect(('$(address a)', $port))
sender.sendall(bytes(4000000))
sender.recv(1)"
	eventually 20 assert_logged sink 4000000
	assert_left_tcp 4000000
}

# bats test_tags=full,guests
@test "lab: the tests run on real hosts by ssh, here the guests' own sshd" {
	local side
	ssh-keygen -q -t ed25519 -N '' -f "$WORK/key"
	for side in a b; do
		start "$side" "sshd-$side" /usr/sbin/sshd -D -e -f /dev/null -h "$WORK/key" \
			-o "AuthorizedKeysFile=$WORK/key.pub" -o StrictModes=no
		wait_for_port "$side" 22
		echo "$(address "$side") $(<"$WORK/key.pub")" >>"$WORK/known_hosts"
		cat >>"$WORK/ssh_config" <<-END
			Host $(address "$side")
			ProxyCommand env -u LAB_HOST_A -u LAB_HOST_B LAB_STATE="$(dirname "$("$LAB" folder)")" "$LAB" pipe $side socat - TCP:%h:22
			IdentityFile "$WORK/key"
			IdentitiesOnly yes
			UserKnownHostsFile "$WORK/known_hosts"
		END
	done
	run -0 env -i PATH="${PATH//"$BATS_LIBEXEC:"/}" HOME="$HOME" LAB_STATE="$WORK/state" LAB_FOLDER="$WORK" \
		LAB_SSH_CONFIG="$WORK/ssh_config" LAB_HOST_A="root@$(address a)" LAB_HOST_B="root@$(address b)" \
		LAB_ADDRESS_A="$(address a)" LAB_ADDRESS_B="$(address b)" "$ROOT/tests/run" "$BATS_TEST_FILENAME" 3>&-
	assert_equal "${lines[-1]}" "3 passed, 0 failed"
	assert_logged sshd-a "Accepted publickey"
	assert_logged sshd-b "Accepted publickey"
}

# bats test_tags=full
@test "lab: no message to a command is ever left waiting" {
	run -0 bash -c '
		coproc "$0" pipe a cat
		for round in {1..5000}; do
			echo "$round" >&"${COPROC[1]}"
			read -r -t 20 reply <&"${COPROC[0]}" && ((reply == round)) || exit 1
		done' "$LAB"
}
