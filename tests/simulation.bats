#!/usr/bin/env bats
# The state machine under random orders of events, and proof that the simulation notices a broken rule.
load helpers/common

RULES=("$ROOT"/sdp_core/protocol/{machine,flow_clock}.c)

setup_file() {
	cd "$BATS_FILE_TMPDIR" && compile -c "$ROOT"/tests/simulation/*.c
}

compile() { "${CC:-cc}" -O2 -std=gnu11 -D_GNU_SOURCE -I"$ROOT" "$@"; }

# caught VIOLATION OLD NEW   With NEW for OLD in a copy of its source, the promise must break in that way.
caught() {
	local file source seed=1
	cd "$BATS_TEST_TMPDIR" || return
	cp "${RULES[@]}" .
	file=$(grep -lF -- "$2" machine.c flow_clock.c) || fail "no rule has this any more: $2"
	source=$(<"$file")
	echo "${source/"$2"/"$3"}" >"$file"
	compile machine.c flow_clock.c "$BATS_FILE_TMPDIR"/*.o -o mutant
	# Most broken rules break the promise in several ways, and which comes first is chance.
	for _ in {1..200}; do
		run -1 ./mutant "$seed" 300000
		[[ ! ${lines[-1]} =~ ^seed\ [0-9]+:\ .*($1) ]] || return 0
		[[ ${lines[-1]} =~ ^seed\ ([0-9]+): ]]
		seed=$((BASH_REMATCH[1] + 1))
	done
	fail "it never broke in that way"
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
	caught 'lost or repeated' 'begin_resend(m, m->peer.at);' 'begin_resend(m, m->out->acked);'
}

@test "caught: a writer that resends nothing" {
	caught 'gap|lost or repeated' 'begin_resend(m, m->peer.at);' 'begin_resend(m, m->out->end);'
}

@test "caught: a marker for a reader that never said GO" {
	caught 'marker byte' 'if (!peer_sent(m, CONTROL_GO))' 'if (false)'
}

@test "caught: a writer that answers a marker which did not ask" {
	caught 'marker byte' 'le64toh(from) & MARKER_ASKS;' 'true;'
}

@test "caught: a reader that keeps the duplicates behind a marker" {
	caught 'lost or repeated' 'm->skip + most(m->in->consumed, m->tcp_resumes_at) - m->tcp_resumes_at' 'm->skip'
}

@test "caught: a reader that trusts an unconfirmed AT" {
	caught 'marker byte' 'if (m->peer.frozen) {' 'if (m->peer.frozen || m->reader == READER_FROZEN) {'
}

@test "caught: a writer that starts where TCP would split its marker" {
	caught 'marker byte|blamed' ' && !backlog.window_is_tiny' ''
}

@test "caught: a reader that waits for the rest of what looks like a marker" {
	caught 'hangs|not listed' '} else if (before_start) {' \
		'} else if (before_start || (seen->queued < MARKER_SIZE && seen->bytes[0] == m->secret[0])) {'
}

@test "caught: a reader that reads TCP past the start" {
	caught 'marker byte|lost or repeated|blamed' '*limit = m->in->start - m->in->consumed;' ''
}

@test "caught: a frozen reader that leaves its ring unread after a fence" {
	caught 'hangs' '*limit ? ROUTE_FROZEN_RING : ROUTE_WAIT' 'ROUTE_WAIT'
}

@test "caught: a reset forgiven although the ring may lack bytes" {
	caught 'gap|nobody sent' 'seen->broken && m->peer.complete &&' 'seen->broken &&'
}

@test "caught: a reset never forgiven" {
	caught 'not listed' 'm->effects->forgive_reset(m);' ';'
}

@test "caught: a writer that waits for an answer for ever" {
	caught 'hangs|not listed' 'set_writer(m, WRITER_STOPPING, ANSWER_TIME);' 'set_writer(m, WRITER_STOPPING, NEVER);'
}

@test "caught: a writer that closes the channel before the reader has confirmed its AT" {
	caught 'not listed' 'peer_sent(m, CONTROL_AT) ? DONE_TIME : NEVER' 'NEVER'
}

@test "caught: a step that stops while there is more to do" {
	caught 'hangs|not listed' '        step_once(m);' 'step_once(m); break;'
}

@test "caught: linger 0 armed over bytes that TCP has yet to deliver" {
	caught 'linger 0 discards|marker byte|blamed' '!backlog.unacknowledged && ' ''
}

@test "caught: a pause for TCP's backlog that has no end" {
	caught 'never come to rest' 'waited < BACKLOG_TIME && m->now - m->tcp_delivered_at < BACKLOG_STANDSTILL' 'true'
}

@test "caught: a send that does not arm linger 0" {
	caught 'gap|blamed|not listed' 'void machine_before_send(struct machine *m)' \
		'void machine_before_send(struct machine *m) {} void unused(struct machine *m)'
}

@test "caught: linger 0 disarmed before the bytes have landed" {
	caught 'gap|blamed|not listed' ' && m->effects->confirm_delivery(m)' ''
}

@test "caught: an idle writer that keeps linger 0" {
	caught 'not listed' 'idle_for >= TICK / 2' 'false'
}

@test "caught: a reset forgiven on an idle notice that later bytes have outdated" {
	caught 'gap' '(seen->fin && m->peer.idle)' 'm->peer.idle'
}

@test "caught: a dead writer's ring thrown away at a hand-over" {
	caught 'gap|not listed' '!m->effects->refill(m)' 'false'
}

@test "caught: a hand-over that goes ahead while the writer's death would be an end of file" {
	caught 'gap' '(!m->peer.idle || m->marker_has_landed)' 'true'
}

@test "caught: a blocked writer that never returns" {
	caught 'blocked writer' 'verdict->stall = STALL_WRITER;' ';'
}

@test "caught: unread bytes that never bring a return" {
	caught 'hangs|never come to rest' 'verdict.stall = STALL_READER;' ';'
}

@test "caught: a step on a descriptor that is another socket's by now" {
	caught 'another socket' '!m->effects->peek_tcp(m, &seen, ring_serves(m))' '!m->effects->peek_tcp(m, &seen, ring_serves(m)) && false'
}
