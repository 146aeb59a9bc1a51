#!/usr/bin/env bats
# The state machine under random orders of events, and proof that the simulation notices a broken rule.
load helpers/common

setup_file() {
	cd "$BATS_FILE_TMPDIR" && compile -c "$ROOT"/tests/simulation/*.c
}

compile() { "${CC:-cc}" -O2 -std=gnu11 -D_GNU_SOURCE -I"$ROOT" "$@"; }

# caught VIOLATION OLD NEW   A copy of machine.c with NEW for OLD must break the promise in that way.
caught() {
	local source
	source=$(<"$ROOT/sdp_core/machine.c")
	[[ $source == *"$2"* ]] || fail "machine.c no longer has: $2"
	cd "$BATS_TEST_TMPDIR" || return
	echo "${source/"$2"/"$3"}" >mutant.c
	compile mutant.c "$BATS_FILE_TMPDIR"/*.o -o mutant
	run -1 ./mutant 1 300000
	[[ ${lines[-1]} =~ ^seed\ [0-9]+:\ .*($1) ]]
}

@test "random schedules keep the stream exact, and reach every kind of outcome" {
	run -0 "$BUILD/tests/simulation" 1 "$(by_size 150000 1000000)"
	report "${lines[-1]}"
}

@test "a run too short to reach every outcome does not pass" {
	run -3 "$BUILD/tests/simulation" 1 3
}

@test "a failure prints a trace, and its seed alone repeats it" {
	caught . 'm->marker_left = MARKER_SIZE;' ''
	local first=$output seed=${lines[-1]//[^0-9]/}
	[[ $first == *"says START"* ]]
	run -1 ./mutant "$seed" 1
	assert_equal "$output" "$first"
}

@test "caught: a writer that resends from its last credit after an AT" {
	caught 'lost or repeated' 'begin_resend(m, m->news.at);' 'begin_resend(m, m->out->acked);'
}

@test "caught: a writer that resends nothing" {
	caught 'gap|lost or repeated' 'begin_resend(m, m->news.at);' 'begin_resend(m, m->out->end);'
}

@test "caught: a marker for a reader that never said GO" {
	caught 'marker byte' 'if (heard(m, WORD_GO))' 'if (true)'
}

@test "caught: a writer that answers a marker which did not ask" {
	caught 'marker byte' 'le64toh(from) & MARKER_ASKS;' 'true;'
}

@test "caught: a reader that keeps the duplicates behind a marker" {
	caught 'lost or repeated' 'extra + most(m->in->consumed, from) - from' 'extra'
}

@test "caught: a reader that trusts an unconfirmed AT" {
	caught 'marker byte' 'if (m->news.frozen) {' 'if (m->news.frozen || m->reader == READER_FROZEN) {'
}

@test "caught: a reader that takes part of a marker for payload" {
	caught 'marker byte|blamed' '!like_marker || (seen->fin && !seen->broken)' 'seen->count || seen->fin'
}

@test "caught: a reader that takes a reset for a FIN behind part of a marker" {
	caught 'marker byte|blamed' '(seen->fin && !seen->broken)' 'seen->fin'
}

@test "caught: a reader that reads TCP past the start" {
	caught 'marker byte|lost or repeated' '*limit = m->in->start - m->in->consumed;' ''
}

@test "caught: a frozen reader that leaves its ring unread after a fence" {
	caught 'hangs' 'm->reader == READER_FAST || m->fenced ?' 'm->reader == READER_FAST ?'
}

@test "caught: a reset forgiven although the ring may lack bytes" {
	caught 'gap|nobody sent' 'drained && m->news.complete &&' 'drained &&'
}

@test "caught: a reset never forgiven" {
	caught 'held every byte' 'm->effects->forgive_reset(m);' ';'
}

@test "caught: a writer that waits for an answer for ever" {
	caught 'hangs|not listed' 'set_writer(m, WRITER_STOPPING, ANSWER_TIME);' 'set_writer(m, WRITER_STOPPING, NEVER);'
}

@test "caught: a writer that closes the channel before the reader has confirmed its AT" {
	caught 'not listed' 'heard(m, WORD_AT) ? DONE_TIME : NEVER' 'NEVER'
}

@test "caught: a step that stops while there is more to do" {
	caught 'hangs|not listed' '        step_once(m);' 'step_once(m); break;'
}

@test "caught: an end that waits for a resend from a peer that has reset" {
	caught 'not listed' '!drained && !m->return_in' '!drained'
}
