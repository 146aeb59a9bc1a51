#!/usr/bin/env bats
# `sdp explain` says what the library does, for scripts and for running processes.
# shellcheck disable=SC2016,SC2030,SC2031
load helpers/one-host

setup() {
	one_host_setup
	cd "$WORK" || return
	PATH=$WORK:$BUILD:$PATH
}

# The line of the rule that the library took for the command's connection.
library_line() {
	on a env "LD_PRELOAD=$LIBSDP" LIBSDP_LOG_LEVEL=4 "$@" 2>&1 | sed -n 's/.*rules.conf:\([0-9]*\): matches the client.*/\1/p' | uniq
}

explained_line() { sdp explain client "$1" 127.0.0.1:1 | grep -oP 'rules.conf:\K[0-9]+'; }

@test "program matches a script's own name however it is started, and explain agrees" {
	local code='import socket; s = socket.create_server(("127.0.0.1", 0)); socket.create_connection(s.getsockname())'
	export LIBSDP_CONFIG_FILE=$WORK/rules.conf
	printf '#!/usr/bin/python3 -u\n%s\n' "$code" | tee direct other >app.py
	printf '#!/usr/bin/env python3\n%s\n' "$code" >by-env
	ln -s /usr/bin/python3 snake
	printf '#!%s\n%s\n' "$WORK/snake" "$code" >unknown
	chmod +x direct other by-env unknown
	printf '%s\n' 'rules = ( { use = "both"; program = ["direct", "by-env", "unknown", "app"]; },' \
		'{ use = "tcp"; program = "python3"; },' '{ use = "both"; } );' >rules.conf
	while IFS='|' read -r line command; do
		read -ra words <<<"$command"
		assert_equal "$command $(library_line "${words[@]}") $(explained_line "$command")" "$command $line $line"
	done <<-END
		1|direct
		1|./by-env
		1|unknown
		1|python3 $WORK/direct
		1|python3 -uW ignore -Xutf8 -- direct
		1|python3 -Bm app
		2|other
		2|python3 other direct
		2|python3 -X direct other
	END
	assert_equal "$(library_line python3 -c "$code" direct)" 2
}

@test "explain --pid uses the process's own name, rules and variables, though it has overwritten them" {
	port=$(free_port)
	printf '%s\n' "rules = ( { use = \"both\"; program = \"redis-server\"; ports = $port; user = $(on a id -u); }," \
		'{ use = "tcp"; } );' >rules.conf
	start a redis "${SDP[@]}" LIBSDP_CONFIG_FILE=rules.conf LIBSDP_MOVE_AFTER=7 redis-server --port "$port" --bind 127.0.0.1 --save ''
	wait_for_port a "$port"
	run -1 grep -q LIBSDP "/proc/$(pid_of redis)/environ"
	start a client env "LIBSDP_CONFIG_FILE=$WORK/rules.conf" redis-cli -p "$port" -r -1 -i 0.002 ping
	eventually 20 assert_logged redis no-peer
	cd /
	run -0 sdp explain --pid "$(pid_of redis)"
	[[ $output == "server 127.0.0.1:$port 127.0.0.1:"*": both rules.conf:1 transports=shm"*" move_after=7 trust=key" ]]
	assert_equal "$(sdp explain --pid "$(pid_of redis)" server 127.0.0.1:1)" "tcp rules.conf:2"
	[[ $(sdp explain --config "$ROOT/conf/libsdp.conf" --pid "$(pid_of redis)" server 127.0.0.1:1) == both* ]]
	run -0 sdp explain --pid "$(pid_of client)"
	[[ ${lines[0]} == *"has not loaded the library"* && ${lines[1]} == "client 127.0.0.1:"*":$port: tcp $WORK/rules.conf:2" ]]
	run -1 sdp explain --pid 2000000000
	[[ $output == *"no such process"* ]]
}

@test "explain --pid sees a container's own rules, host name and users" {
	start a inside unshare --map-root-user --mount --uts sh -ec 'hostname inner; mount -t tmpfs none /etc
		echo "boss:x:0:0::/:" >/etc/passwd
		echo "rules = ( { use = \"sdp\"; host = \"inner\"; user = \"boss\"; } );" >/etc/libsdp.conf
		exec env -u LIBSDP_CONFIG_FILE "LD_PRELOAD=$0" sh -c "echo ready; read -r line <$1"' "$LIBSDP" "$(mkfifo never && echo "$WORK/never")"
	eventually 20 assert_logged inside ready
	[[ $(on a sdp explain --pid "$(pid_of inside)" client 10.0.0.1:1) == "sdp /etc/libsdp.conf:1 "* ]]
}

# bats test_tags=root
@test "user is the one who connects, not the one who read the rules" {
	printf '%s\n' 'rules = ( { use = "tcp"; user = "root"; },' '{ use = "both"; user = "nobody"; } );' >rules.conf
	assert_equal "$(LIBSDP_CONFIG_FILE=rules.conf library_line python3 -c 'import os, pwd, socket
s = socket.create_server(("127.0.0.1", 0))
socket.create_connection(s.getsockname())
os.setuid(pwd.getpwnam("nobody").pw_uid)
socket.create_connection(s.getsockname())' | xargs)" "1 2"
}
