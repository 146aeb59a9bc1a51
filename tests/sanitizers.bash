# Runs the suites on the sanitized builds of the library, on one host or in the lab. Load support/suite first.
# shellcheck disable=SC2034 # suite.bash reads SETTINGS

# Cases that ThreadSanitizer's own runtime would fail.
NOT_FOR_THREAD=(
	# It has a thread that keeps waking.
	--except '*_needs_a_single_thread' --except 'seccomp_by_*' --except one_service_thread_at_most
	--except idle_connections_cost_no_cpu --except 'process_limit.*' --except 'privileges.*' --except 'lock_in.*'
	# It runs a signal's handler later, from one of its own wrappers.
	--except '*_lifts_the_mask_only_inside' --except handler_closes_while_recv_blocks --except 'queued_signals_*'
	--except 'collector_*' --except '*_child_is_terminated'
	# It objects to malloc in a handler, which these are about.
	--except 'child_of_a_handler_*'
	# It cannot follow a main thread that ends before the process.
	--except 'last_thread.*'
	# It does not learn of these forks.
	--except 'bare_fork_*' --except 'syscall_clone_*'
	# It objects to any close of a descriptor that another thread uses. The cases with close_range and dup2 still run.
	--except waiter_outlasts_its_set --except close_under_a_writer
)

# A runtime behind the library replaces the calls that these look up, forbids deep binding, and hides dlopen's caller.
# It also needs more stack than a fiber has, and more address space than a limit leaves.
NOT_FOR_ANY=(--except 'loader.*' --except 'halts.deep_*' --except 'fibers.*' --except 'memory.*' --except '*_with_no_memory_to_map')
# And it makes calls of its own that these filters forbid.
NOT_FOR_ANY+=(--except 'filter_*')

# A leak check makes a thread that traces the others. These forbid it by a filter, a limit or a change of user.
NO_LEAK_CHECK=('seccomp_by_*' privileges.for_a_while_and_then_for_good privileges.when_no_new_thread_is_allowed 'lock_in.*'
	'process_limit.*')
NOT_FOR_LEAKS=("${NO_LEAK_CHECK[@]/#/--except=}")

# sanitized address|thread SETTING...   The runtime comes second, so that the library meets the program's calls first.
sanitized() {
	# The cases expect no handlers but their own. ThreadSanitizer's start cannot bear a wrapped setrlimit.
	local options=log_path=$WORK/report:handle_segv=0:handle_sigbus=0:handle_sigfpe=0:disable_coredump=0
	local leak_switch=
	[[ $1 != address ]] || leak_switch=$BUILD/tests/sanitizers.so
	SETTINGS=("LD_PRELOAD=$BUILD/$1/libsdp.so $leak_switch $(gcc -print-file-name="lib${1:0:1}san.so")" "${@:2}"
		"ASAN_OPTIONS=$options:verify_asan_link_order=0" "UBSAN_OPTIONS=$options:print_stacktrace=1"
		"TSAN_OPTIONS=$options:atexit_sleep_ms=0:die_after_fork=0")
}

# LeakSanitizer remarks on a forked child's parent's threads, and on one that is just ending. That is no finding, and hides none.
reports() {
	find "$WORK" -name 'report.*' -exec sed -E '/Running thread [0-9]+ was not suspended|Unable to get registers from thread/d' {} +
}

# clean RUNNER ARGUMENT...   A process that a case kills tells only by its report.
clean() {
	local status=0
	"$@" "${NOT_FOR_ANY[@]}" || status=$?
	assert_equal "$(reports)" ""
	return "$status"
}
