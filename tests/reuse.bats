#!/usr/bin/env bats
# The rules for reusing a queue pair under random orders of events, and proof that the simulation notices a broken one.
load helpers/common

# simulate [OLD NEW]   With NEW for OLD in a copy of the rules.
simulate() {
	local source
	cd "$BATS_TEST_TMPDIR" || return
	source=$(<"$ROOT/sdp_core/verbs/reuse.c")
	[[ $source == *"${1:-}"* ]] || fail "no rule has this any more: $1"
	echo "${source/"${1:-}"/"${2:-}"}" >rules.c
	"${CC:-cc}" -O2 -std=gnu11 -D_GNU_SOURCE -I"$ROOT" rules.c "$ROOT/tests/verbs/reuse.c" -o simulation
	run ./simulation "$(by_size 20000 200000)"
}

# caught VIOLATION OLD NEW
caught() {
	simulate "$2" "$3"
	[[ $status == 1 && $output =~ $1 ]] || fail "$output"
}

@test "reuse: no connection gets another's bytes, and the queue pair stays usable" {
	simulate
	report "$output"
	assert_equal "$status" 0
}

@test "reuse: caught: an acceptance of an earlier claim taken for the latest" {
	caught "another's bytes" 'generation == reuse->generation ?' 'true ?'
}

@test "reuse: caught: a claim that counts although it crossed an acceptance" {
	caught "blamed|no more use" 'if (crossed_accept)' 'if (false)'
}

@test "reuse: caught: a channel parked before the peer has left it" {
	caught "another's bytes|mixed|lost" 'reuse->peer_left && reuse->peer_parks' 'true'
}

@test "reuse: caught: a claim over an acceptance that was not yet taken" {
	caught "another's bytes|blamed|no more use" 'reuse->acceptance || ' ''
}

@test "reuse: caught: a claim accepted for another connection" {
	caught "another's bytes|no more use" 'reuse->claim.client_port != client_port || ' ''
}
