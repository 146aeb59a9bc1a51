#!/usr/bin/env bats
# Daemons that lock themselves in, from Debian's packages, on one host under the default rules.
# bats file_tags=root
# shellcheck disable=SC2153,SC2154

load helpers/one-host
load helpers/programs

# start_haproxy OPTION...   Before nginx, which serves a /large of 100 MB. Its global section is Debian's, but for the paths.
start_haproxy() {
	start_nginx 100000000 1
	local backend=$PORT
	PORT=$(free_port)
	mkdir "$WORK/jail"
	printf '%s\n' global "chroot $WORK/jail" 'user haproxy' 'group haproxy' 'nbthread 2' \
		defaults 'mode http' 'timeout connect 30s' 'timeout client 50s' 'timeout server 50s' "$@" \
		'listen web' "bind $HOST:$PORT" "server nginx $HOST:$backend" \
		'listen statistics' "bind $WORK/statistics" 'stats enable' 'stats uri /' >"$WORK/haproxy.cfg"
	start a haproxy "${SDP[@]}" haproxy -W -db -f "$WORK/haproxy.cfg"
	wait_for_port a "$PORT"
	eventually 30 find_jailed_child haproxy
}

# find_jailed_child NAME   Sets $JAILED.
find_jailed_child() {
	JAILED=$(pgrep --oldest --parent "$(pid_of "$1")") && [[ $(readlink "/proc/$JAILED/root") == "$WORK"/* ]]
}

# No thread is outside the root or has more rights than the first, and no descriptor is a folder, a device of RDMA, or a key.
assert_nothing_leads_out() {
	local fd
	assert_equal "$(readlink "/proc/$JAILED"/task/*/{root,cwd} | grep -cv "^$WORK/")" 0
	assert_equal "$(grep -hE '^(Uid|Gid|Groups|Cap|NoNewPrivs)' "/proc/$JAILED"/task/*/status | sort | uniq -d | wc -l)" \
		"$(grep -hE '^(Uid|Gid|Groups|Cap|NoNewPrivs)' "/proc/$JAILED"/task/*/status | sort -u | wc -l)"
	grep -qx libsdp "/proc/$JAILED"/task/*/comm
	for fd in "/proc/$JAILED"/fd/*; do
		[[ ! -d $fd && $(readlink "$fd") != @(/dev/infiniband/*|*key) ]] || fail "it holds $(readlink "$fd")" || return
	done
}

@test "shm: HAProxy moves both sides, and keeps its jail" {
	start_haproxy
	start_counting
	start_wrk "$(by_size 1 3)"
	finish_wrk
	run ! grep "Socket errors" "$WORK/wrk.log"
	assert_left_tcp $((2 * WRK_BYTES))
	grep -qE '^Max processes +0 +0 ' "/proc/$JAILED/limits"
	assert_nothing_leads_out
}

# bats test_tags=full
@test "shm: HAProxy splices its responses" {
	start_haproxy 'option splice-response'
	start_counting
	on b "${SDP[@]}" curl -fsS --noproxy '*' "http://$HOST:$PORT/large" -o "$WORK/copy"
	cmp "$WORK/large" "$WORK/copy"
	assert_left_tcp 200000000
	on b curl -fsS --noproxy '*' --unix-socket "$WORK/statistics" http://haproxy/ | grep -E 'current pipes = [0-9]+/[1-9]'
}
