#!/usr/bin/env bats
# The log of a program that locks itself in.
# shellcheck disable=SC2016
load helpers/one-host

setup() {
	one_host_setup
	cd "$WORK" || return
	DAEMON=(env "LD_PRELOAD=$LIBSDP" LIBSDP_LOG_LEVEL=4 LIBSDP_LOG_DESTINATION=./sdp.log "$BUILD/tests/conf_logging_daemon")
}

ports_in() { grep -aoP 'client of port \K[0-9]+' "$1" | uniq | xargs; }

has_ports() { [[ $(ports_in "$1") == "$2" ]]; }

@test "a log file outlasts daemonizing, keeps out of the program's numbers, and follows a rotation" {
	on a "${DAEMON[@]}" daemonize 'log 2001' daemonize 'log 2002' "claim $WORK/own" 'log 2003' \
		"rename $WORK/sdp.log $WORK/old.log" 'log 2004'
	assert_equal "$(ports_in old.log), $(ports_in sdp.log)" "2001 2002 2003, 2004"
	[[ -e own && ! -s own ]]
}

# bats test_tags=root
@test "a log file outlasts giving up root, and is rotated once the new user can open the new one" {
	chmod 755 .
	mkfifo -m 666 first second
	start a daemon "${DAEMON[@]}" socket 'setuid 1234' 'log 2001' 'wait first' 'log 2002' 'wait second' 'log 2003'
	eventually 20 has_ports sdp.log 2001
	mv sdp.log old.log
	: >first
	eventually 20 has_ports old.log '2001 2002'
	install -m 600 -o 1234 /dev/null sdp.log
	: >second
	wait_for_exit daemon 20
	assert_equal "$(ports_in old.log), $(ports_in sdp.log)" "2001 2002, 2003"
}

@test "a log file outlasts a chroot, and none is made inside" {
	mkdir -p "jail$WORK"
	on a unshare --map-root-user "${DAEMON[@]}" socket 'chroot jail' 'log 2001'
	assert_equal "$(ports_in sdp.log) $(find jail -type f)" "2001 "
}

@test "syslog outlasts its daemon's restart and a chroot, and its socket is not taken into another namespace" {
	mkdir jail
	mkfifo restarted
	on a unshare --map-root-user --mount timeout 60 bash -ec 'mount -t tmpfs none /dev; touch /dev/null
		trap "kill \$syslog" EXIT
		serve() { socat -u UNIX-RECV:/dev/log "CREATE:$1" & syslog=$!; until [[ -S /dev/log ]]; do sleep 0.02; done; }
		await() { until grep -qs "client of port $2" "$1"; do sleep 0.02; done; }
		serve one
		"$@" "log 2001" "wait restarted" "log 2002" new-network "chroot jail" "log 2003" &
		await one 2001
		kill $syslog; wait $syslog || rm -f /dev/log
		serve two
		: >restarted
		await two 2003' - "${DAEMON[@]/%=.\/sdp.log/=syslog}"
	assert_equal "$(ports_in one), $(ports_in two)" "2001, 2002 2003"
}

@test "the service thread opens no log file while the program is busy elsewhere" {
	mkfifo end
	start a job env "LD_PRELOAD=$LIBSDP" LIBSDP_LOG_LEVEL=7 LIBSDP_MOVE_AFTER=0 LIBSDP_LOG_DESTINATION=./sdp.log python3 -c 'import os, socket
listener = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(listener.getsockname())
server = listener.accept()[0]
while open("sdp.log").read().count("moved to") < 2:
    client.send(b"x"), server.recv(1)
os.rename("sdp.log", "old.log")
open("end").read()'
	eventually 20 test -e old.log
	on a "$BUILD/sdp" off "$(pid_of job)"
	eventually 20 grep -q '(off)' old.log
	[[ ! -e sdp.log ]]
}
