#!/usr/bin/env bats
# What the first release wrote is still read alike, and that release is still a safe peer.
load helpers/one-host
load helpers/copy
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

@test "a copy to the release is exact on one host" { copy_with_release receiver; }

@test "a copy from the release is exact on one host" { copy_with_release sender; }
