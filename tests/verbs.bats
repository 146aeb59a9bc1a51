#!/usr/bin/env bats
# The parts of the verbs path that are pure functions. The rest is in lab/verbs.bats and lab/fabric.bats.

load helpers/common

pure() { "$BUILD/tests/verbs_pure" "$1"; }

@test "verbs: ports that cannot talk are told apart, with the cause" { pure obstacles; }

@test "verbs: rails join the nearest ports" { pure rails; }

@test "verbs: with LMC, connections spread over the LIDs from the base LID on" { pure lids; }

@test "verbs: the best kind of GID wins, and then TCP's own address" { pure gids; }

@test "verbs: a port's partition, speed and traffic class, and the list in rdma_ports" { pure ports; }

@test "verbs: InfiniBand ports pair by name, and a rail that failed is avoided towards that host alone" { pure fabrics; }

@test "verbs: ucm asks the few processes that it knows on a host, and never a crowd" { pure processes; }

@test "verbs: a host without the library gets a dozen requests in its first minute, and fewer later" { pure probes; }

@test "verbs: zero-copy is chosen for the sizes and peers where it is faster, despite the program's pauses" { pure choice; }

@test "verbs: CM messages that are cut short, malformed or of another version" { pure messages; }

@test "verbs: a replayed, relayed or reflected proof fails, and an old key still holds" { pure proofs; }

@test "verbs: the decoders of CM messages and notices survive fuzzing" {
	cd "$BATS_TEST_TMPDIR"
	"$BUILD/tests/verbs_fuzz" -max_total_time="$(by_size 3 90)" -max_len=1024 -len_control=0 -verbosity=0
}

@test "verbs: the incoming ring is complete from an idle notice until more arrives" {
	"$BUILD/tests/verbs_pure" idle
}

@test "verbs: payload leaves the stage for its place in the ring, and cannot run past the stage's end" { pure staging; }

@test "verbs: a node's ranks share an adapter's queue pairs, domains and regions" { pure shares; }

@test "verbs: on arm64 the barrier before a look at the mailbox reaches the adapter" {
	echo 'void use(void) { device_barrier(); }' |
		clang --target=aarch64-linux-gnu -ffreestanding -include "$ROOT/sdp_core/verbs/barrier.h" -xc -S -o - - |
		grep -q 'dmb.osh$'
}

# sonames_in SOURCE   Builds it against the headers in the current folder, and prints what it would load.
sonames_in() {
	cc -isystem . -I"$ROOT" -D_GNU_SOURCE -Werror -S -o - "$ROOT/$1" | grep -o 'lib[a-z]*\.so\.[0-9]*' | sort | xargs
}

@test "verbs: the build knows Nettle 4 and libconfig 1.8.0" {
	cd "$BATS_TEST_TMPDIR"
	mkdir nettle
	echo '#define NETTLE_VERSION_MAJOR 4' >nettle/version.h
	sed '/^hmac_sha256_digest/ { n; s/size_t length, //; }' /usr/include/nettle/hmac.h |
		sed 's|#include "\(.*\)"|#include <nettle/\1>|' >nettle/hmac.h
	assert_equal "$(sonames_in common/keys/hmac.c)" libnettle.so.9
	sed 's/\(VER_MINOR\) .*/\1 8/; s/\(VER_REVISION\) .*/\1 0/' /usr/include/libconfig.h >libconfig.h
	assert_equal "$(sonames_in conf/grammar_new.c)" "libconfig.so.11 libconfig.so.15"
}
