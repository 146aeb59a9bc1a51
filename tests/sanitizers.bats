#!/usr/bin/env bats
# The suites on the sanitized builds of the library. Nothing is suppressed.
# shellcheck disable=SC2034 # suite.bash reads SETTINGS

load helpers/one-host
load support/suite

NEEDS=()
((UID != 0)) || NEEDS=(--with root)

# Cases that ThreadSanitizer's own runtime would fail.
NOT_FOR_THREAD=(
	# It has a thread that keeps waking.
	--except '*_needs_a_single_thread' --except 'seccomp_by_*' --except one_service_thread_at_most
	--except idle_connections_cost_no_cpu --except 'process_limit.*'
	# It runs a signal's handler later, from one of its own wrappers.
	--except '*_lifts_the_mask_only_inside' --except handler_closes_while_recv_blocks --except 'queued_signals_*'
	--except 'collector_*'
	# It cannot follow a main thread that ends before the process.
	--except 'last_thread.*'
	# It does not learn of these forks.
	--except 'bare_fork_*' --except 'syscall_clone_*'
	# It needs memory of its own, and objects to any close of a descriptor that another thread waits on.
	--except '*_with_no_memory_to_map' --except waiter_outlasts_its_set
)

# A runtime behind the library replaces the calls that these look up, forbids deep binding, and hides dlopen's caller.
# It also needs more stack than a fiber has.
NOT_FOR_ANY=(--except 'loader.*' --except 'fibers.*')

# sanitized address|thread SETTING...   The runtime comes second, so that the library meets the program's calls first.
sanitized() {
	# The cases expect no handlers but their own. ThreadSanitizer's start cannot bear a wrapped setrlimit.
	local options=log_path=$WORK/report:handle_segv=0:handle_sigbus=0:handle_sigfpe=0:disable_coredump=0
	SETTINGS=("LD_PRELOAD=$BUILD/$1/libsdp.so $(gcc -print-file-name="lib${1:0:1}san.so")" "${@:2}"
		"ASAN_OPTIONS=$options:verify_asan_link_order=0:detect_leaks=0" "UBSAN_OPTIONS=$options:print_stacktrace=1"
		"TSAN_OPTIONS=$options:atexit_sleep_ms=0:die_after_fork=0")
}

reports() { find "$WORK" -name 'report.*' -exec cat {} +; }

# clean PROGRAM ARGUMENT...   A process that a case kills tells only by its report.
clean() {
	local status=0
	on_one_side library "$@" "${NOT_FOR_ANY[@]}" || status=$?
	assert_equal "$(reports)" ""
	return "$status"
}

@test "sanitizers: each build reports a fault inside the library" {
	sanitized address
	run -1 on_one_side library guards faults.send_from_a_short_buffer
	[[ $(reports) == *heap-buffer-overflow*sdp_core* ]]
	sanitized thread
	run -1 on_one_side library guards faults.two_threads_receive_into_one_buffer
	[[ $(reports) == *"data race"*sdp_core* ]]
}

@test "sanitizers: address and undefined behaviour, behaviour suite" {
	sanitized address
	clean behaviour "${NEEDS[@]}" --slice "$(by_size 9 1)"
}

@test "sanitizers: address and undefined behaviour, streams" {
	sanitized address
	clean streams --rounds 8 --slice "$(by_size 3 1)" --repeat "$(by_size 1 3)"
}

@test "sanitizers: address and undefined behaviour, a peer that breaks the protocol" {
	sanitized address LIBSDP_MOVE_AFTER=32 LIBSDP_LOG_LEVEL=7
	clean guards --slice "$(by_size 3 1)" --except 'insisting_*' 'bad_peer.*' 'strangers.*'
}

@test "sanitizers: threads, behaviour suite" {
	sanitized thread
	clean behaviour "${NEEDS[@]}" "${NOT_FOR_THREAD[@]}" --slice "$(by_size 13 1)"
}

@test "sanitizers: threads, streams" {
	sanitized thread
	clean streams --rounds 8 --slice "$(by_size 5 1)"
}

# bats test_tags=full
@test "sanitizers: threads, no wake-up is lost" {
	local spin
	for spin in 0 3; do
		sanitized thread "LIBSDP_SPIN_US=$spin"
		clean streams --rounds 50000 'wake.*'
	done
}
