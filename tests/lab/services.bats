#!/usr/bin/env bats
# The recipes of docs/services.md, under systemd and Debian's own units, in a container in guest a.
# shellcheck disable=SC2016
# bats file_tags=guests,full
load ../helpers/lab
load ../helpers/manual

inside() { on a nsenter --target "$INIT" --all env "PATH=/usr/local/bin:/usr/sbin:/usr/bin" "$@"; }

# The guests would take minutes over initdb.
pack_database() {
	local owner=() folder
	((UID)) || owner=(setpriv --reuid nobody --regid nogroup --clear-groups)
	folder=$("${owner[@]}" mktemp -d)
	env -C / "${owner[@]}" /usr/lib/postgresql/*/bin/initdb --no-sync --no-locale --wal-segsize 1 -U postgres -A trust "$folder" >/dev/null
	tar -czf "$WORK/database.tgz" -C "$folder" --exclude "./base/[14]/*" . # the templates are not needed
	rm -r "$folder"
}

boot_systemd() {
	pack_database
	start a systemd "$ROOT/tests/lab/container" "$BUILD" "$ROOT/tests/lab/boot-services" "$WORK/database.tgz"
	INIT=$(on a timeout 240 sh -c 'until pid=$(pgrep -P "$0") && [ -S "/proc/$pid/root/run/systemd/private" ]; do sleep 1; done
		echo "$pid"' "$(pid_of systemd)")
}

teardown() {
	[[ -z ${INIT:-} ]] || on a kill -KILL "$INIT"
	lab_teardown
}

# has_carried PROGRAM PATH   By the server's own count.
has_carried() {
	inside sdp stat --json | jq --exit-status --arg program "$1" --arg path "$2" \
		'any(.processes[] | select(.program == $program).connections[]; .path == $path and .moved_sent > 2000)' >/dev/null
}

# assert_moves PROGRAM 'CLIENT'   The client, with HOST for the server, runs beside it and then on the other host.
assert_moves() {
	local client=(env "LD_PRELOAD=$LIBSDP" "LIBSDP_KEY_FILE=$KEY" sh -c)
	start a near "${client[@]}" "${2//HOST/127.0.0.1}"
	eventually 60 has_carried "$1" shm || ! inside sdp stat || return
	stop near
	start_counting
	start b far "${client[@]}" "${2//HOST/$(address a)}"
	eventually 60 has_carried "$1" verbs || ! inside sdp stat || return
	stop far
	assert_fast_path_carried 100000
}

@test "Redis, PostgreSQL and nginx move under their units; Redis not without its recipe's netlink" {
	boot_systemd
	manual_blocks docs/services.md 'sh services' >"$WORK/recipes"
	inside sh -e "$WORK/recipes"
	KEY=/tmp/${WORK##*/}.key
	inside cat /etc/libsdp.key >"$WORK/key"
	on_both install -m 600 "$WORK/key" "$KEY"
	inside sh -ec 'pid=$(systemctl show --value --property MainPID redis-server)
		grep -q "^Seccomp:.2" /proc/$pid/status; [ $(wc -l </proc/$pid/uid_map) = 2 ]; [ ! -e /proc/$pid/root/dev/kmsg ]'

	assert_moves redis-server 'exec redis-cli -h HOST -r -1 -i 0.01 info >/dev/null'
	assert_moves nginx 'exec wrk -t 1 -c 1 -d 100 http://HOST/'
	echo 'select repeat($$x$$, 500);' >"$WORK/query"
	assert_moves postgres "exec $(echo /usr/lib/postgresql/*/bin/pgbench) -h HOST -U postgres -n -T 100 -R 50 -f $WORK/query postgres"

	inside sh -ec 'sed -i /AF_NETLINK/d /etc/systemd/system/redis-server.service.d/libsdp.conf
		systemctl daemon-reload; systemctl restart redis-server'
	start a near "${SDP[@]}" redis-cli -r -1 -i 0.01 ping
	eventually 60 inside sh -c 'sdp doctor --pid $(systemctl show --value --property MainPID redis-server) |
		grep -A1 "^problem.*(forbidden: socket of AF_NETLINK)" | grep -q "remedy: .*AF_NETLINK"'
}
