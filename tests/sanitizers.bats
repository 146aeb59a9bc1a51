#!/usr/bin/env bats
# The suites on the sanitized builds of the library. Nothing is suppressed.

load helpers/one-host
load support/suite
load sanitizers

NEEDS=()
((UID != 0)) || NEEDS=(--with root)

@test "sanitizers: each build reports a fault inside the library" {
	sanitized address
	run -1 on_one_side library guards faults.send_from_a_short_buffer
	[[ $(reports) == *heap-buffer-overflow*sdp_core* ]]
	run -1 on_one_side library guards faults.lose_a_buffer
	[[ $(reports) == *"detected memory leaks"*lose_a_buffer* ]]
	sanitized thread
	run -1 on_one_side library guards faults.two_threads_receive_into_one_buffer
	[[ $(reports) == *"data race"*sdp_core* ]]
}

@test "sanitizers: address and undefined behaviour, behaviour suite" {
	sanitized address
	clean on_one_side library behaviour "${NEEDS[@]}" "${NOT_FOR_LEAKS[@]}" --slice "$(by_size 9 1)"
	sanitized address LSAN_OPTIONS=detect_leaks=0
	clean on_one_side library behaviour "${NEEDS[@]}" "${NO_LEAK_CHECK[@]}"
}

@test "sanitizers: address and undefined behaviour, streams" {
	sanitized address
	clean on_one_side library streams --rounds 8 --slice "$(by_size 3 1)" --repeat "$(by_size 1 3)"
}

@test "sanitizers: address and undefined behaviour, a peer that breaks the protocol" {
	sanitized address LIBSDP_MOVE_AFTER=32 LIBSDP_LOG_LEVEL=7
	clean on_one_side library guards --slice "$(by_size 3 1)" --except 'insisting_*' 'bad_peer.*' 'strangers.*'
}

@test "sanitizers: threads, behaviour suite" {
	sanitized thread
	clean on_one_side library behaviour "${NEEDS[@]}" "${NOT_FOR_THREAD[@]}" --slice "$(by_size 13 1)"
}

# bats test_tags=full
@test "sanitizers: threads and address, peers" {
	local kind
	for kind in thread address; do
		sanitized "$kind" LIBSDP_MOVE_AFTER=32
		clean on_one_side library peers 'servers.threads_*' 'polling.each_*' 'polling.ends_*' 'former.cannot_*'
	done
}

@test "sanitizers: threads, streams" {
	sanitized thread
	clean on_one_side library streams --rounds 8 --slice "$(by_size 5 1)"
}

# bats test_tags=full
@test "sanitizers: threads, no wake-up is lost" {
	sanitized thread LIBSDP_SPIN_US=0
	clean on_one_side library streams --rounds 100000 'wake.*'
	sanitized thread LIBSDP_SPIN_US=3
	clean on_one_side library streams --rounds 50000 'wake.*'
}
