#!/usr/bin/env bats
# What the first release wrote is still read alike, and that release is still a safe peer.
# shellcheck disable=SC2016,SC2153
load helpers/one-host
load helpers/copy
load helpers/pinger
load helpers/release

setup_file() { build_release; }

setup() {
	one_host_setup
	cd "$WORK" || return
	export HOME=$WORK
	OLD=$RELEASE/build/sdp NEW=$BUILD/sdp
}

# decisions SDP FILE
decisions() {
	local role program server
	for role in client server; do
		for program in sshd datastore server; do
			for server in 10.20.0.9:{22,7000,7009,7010} '[2001:db8:0:a::1]:5' '[::1]:80' 198.51.100.7:{1023,1024}; do
				"$1" explain --config "$2" --host db1 --peer 10.1.0.9 "$role" "$program" "$server" || echo failed
			done
		done
	done
}

@test "the release's rules files open whole, in both grammars, and decide alike" {
	cp "$RELEASE"/tests/conf/{old,new}.conf "$RELEASE/conf/libsdp.conf" .
	"$OLD" convert old.conf >converted.conf
	echo 'rules = ( { use = "sdp"; host = "db[0-9]*"; peer = "10.1.0.0/16"; ports = "7000-7009"; transports = ["verbs"]; },
		{ use = "both"; program = "s*"; move_after = 5; } );' >fields.conf
	for file in old.conf new.conf libsdp.conf converted.conf fields.conf; do
		assert_equal "$("$NEW" check "$file" 2>/dev/null)" "$("$OLD" check "$file" 2>/dev/null)"
		decisions "$OLD" "$file" >expected
		run -1 grep failed expected
		# The one announced change: an old-style file no longer drops the key.
		[[ $file != old.conf ]] || sed -i s/trust=hosts/trust=key/ expected
		diff expected <(decisions "$NEW" "$file")
	done
}

@test "every setting that the release prints is read with the same value" {
	env LIBSDP_{TRANSPORTS='smc,verbs',CM=ucm,TRUST=hosts,KEY_FILE=/k,RDMA_PORTS=mlx5_0:2,SCOPE=mpi,LOG_DESTINATION='file x'} \
		LIBSDP_{MOVE_AFTER,MOVE_DEADLINE_MS,ZCOPY_THRESHOLD,SPIN_US,GID_INDEX,PARTITION_KEY,TRAFFIC_CLASS,CM_TIMEOUT_MS}=77 \
		LIBSDP_{SERVICE_LEVEL,CM_RETRIES,ACK_TIMEOUT,ACK_RETRIES,LOG_LEVEL}=2 \
		LIBSDP_{RING_SIZE=1M,WRITE_WITH_IMMEDIATE=false,DENY_IO_URING=true} "$OLD" settings >settings.conf
	assert_equal "$(grep -c ' = ' settings.conf)" "$("$OLD" settings --names | wc -l)"
	LIBSDP_CONFIG_FILE=settings.conf "$NEW" settings >read.conf
	run -1 grep -vxFf read.conf settings.conf
}

@test "the release's key file opens whole, and is kept" {
	"$OLD" keygen first
	"$OLD" keygen second
	install -m 600 <(cat first second) key
	assert_equal "$(LIBSDP_KEY_FILE=key "$BUILD/tests/conf_probe" keys)" \
		"loaded $(sed -En 's/^([0-9a-f]{2})[0-9a-f]{60}([0-9a-f]{2})$/\1..\2/p' key | xargs) key"
	assert_equal "$("$NEW" keygen key)" "kept the key in key"
	cmp key <(cat first second)
}

# flags_of SDP   Prints "COMMAND" and "COMMAND --FLAG" lines.
flags_of() {
	"$1" --help | awk '/^  sdp / { print $2; for (line = $0; match(line, /--[a-z][a-z-]+/); line = substr(line, RSTART + RLENGTH))
		print $2, substr(line, RSTART, RLENGTH) }'
}

# use_every_command BUILD   On a moved connection of that build's library. Prints each line with its status, and keeps the reports.
use_every_command() {
	local line status
	SDP+=("LD_PRELOAD=$1/libsdp.so")
	start_pinged_redis
	start_client client 100
	start_client plain 1 env -u LD_PRELOAD
	eventually 20 pings_leave_tcp
	start a listener "$1/sdp" ping --listen 127.0.0.1:7001
	wait_for_port a 7001
	on a "$1/sdp" stat --json "$SERVER" >"$2.json"
	on a "$1/sdp" stat --prometheus "$SERVER" >"$2.prom"
	on a "$1/sdpnetstat" -Sn | sed -E 's/[0-9]+/N/g; s/ +/ /g' >"$2.netstat"
	while read -r line; do
		status=0
		# shellcheck disable=SC2086
		on a timeout --preserve-status 20 "$1"/${line/PID/$SERVER} &>/dev/null || status=$?
		echo "$line: $status"
	done <commands
	on a timeout 1 "$1/sdp" stat --watch=1 >/dev/null || echo "sdp stat --watch=1: $?"
	pings client 1
	on a "$1/sdp" stat --json "$SERVER" | jq -c '.processes[0] | [.state, .returns, ([.connections[].reason] | sort)]'
	for line in client plain listener redis; do stop $line; done
	rm "$WORK"/*.orders
}

@test "the release's commands, flags, JSON fields, Prometheus names and header work unchanged" {
	cp "$RELEASE"/tests/conf/{old,new}.conf .
	cat >commands <<-END
		sdp --version
		sdp --help
		sdp run --config new.conf --summary --scope all --move-after 3 --trust=hosts -- true
		sdp run --trust hosts -- false
		sdp stat
		sdp stat --json PID
		sdp stat --prometheus
		sdp stat 2000000000
		sdp doctor --pid PID
		sdp ping 127.0.0.1:7001
		sdp check new.conf
		sdp check missing.conf
		sdp explain --config new.conf --peer 10.1.0.9 --host db1 client x 10.1.0.1:1
		sdp convert old.conf
		sdp keygen made.key
		sdp settings --names
		sdp settings --roff
		sdpnetstat -altunpeW -4
		sdp off PID
		sdp off 2000000000
		sdp off
	END
	# The list leaves none out, but for the two that are run apart.
	flags_of "$OLD" | grep -vxE 'stat --watch|ping --listen' | while read -r command flag; do
		grep -qE "^sdp $command.*$flag" commands || fail "not tried: $command $flag"
	done
	use_every_command "$RELEASE/build" old >old.statuses
	use_every_command "$BUILD" new >new.statuses
	diff old.statuses new.statuses
	grep -qx '\["off",1,\["off","off"\]\]' new.statuses
	diff old.netstat new.netstat

	local fields='paths(type | . != "object" and . != "array") as $path | getpath($path) as $value |
		"\($path | map(strings) | join(".")) \(if $path[-1] | IN("version", "state", "path", "role") then $value else $value | type end)"'
	jq -r "$fields" old.json >old.fields
	(($(wc -l <old.fields) > 30))
	run -1 grep -vxFf <(jq -r "$fields" new.json) old.fields
	sed -Ei 's/pid="[0-9]+"/pid/; s/ [0-9]+$//' old.prom new.prom
	diff old.prom new.prom

	cmp "$RELEASE/packaging/sdp_inet.h" "$ROOT/packaging/sdp_inet.h"
}

@test "a copy to the release is exact on one host" { copy_with_release receiver; }

@test "a copy from the release is exact on one host" { copy_with_release sender; }
