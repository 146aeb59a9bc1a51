#!/usr/bin/env bats
# Each kind of sleep on shm, under stress. No wait has a timeout, so a lost wake-up is a stall.
# shellcheck disable=SC2034 # suite.bash reads SETTINGS

load helpers/one-host
load support/suite
load sanitizers

# Forty million rounds take about half an hour of CPU time.
[[ -z ${SDP_TEST_FULL:-} ]] || export BATS_TEST_TIMEOUT=$((3600 + ${WAKE_UP_ROUNDS:-0} / 1000))

# stress_wake_ups ROUNDS CASE...   They run at once, which adds preemption, and spares each wake-up the time that an idle
# virtual core takes.
stress_wake_ups() {
	local name runs=() run
	for name in "${@:2}"; do
		on_one_side library streams --rounds "$1" "wake.$name" &
		runs+=($!)
	done
	for run in "${runs[@]}"; do wait "$run"; done
}

@test "wake-ups: none is lost in any kind of sleep, with forks, signals and cancellations" {
	SETTINGS=(LIBSDP_SPIN_US=0)
	stress_wake_ups "$(by_size 20000 10000000)" disturbed_{blocking,poll_of_two,epoll_level,epoll_shared}
	stress_wake_ups "$(by_size 20000 1000000)" disturbed_{poll,epoll_edge} '*_writer' 'child_*'
}

# bats test_tags=full
@test "wake-ups: nor under ThreadSanitizer" {
	sanitized thread LIBSDP_SPIN_US=0
	stress_wake_ups "${WAKE_UP_ROUNDS:-200000}" disturbed_{blocking,poll_of_two,epoll_level,epoll_shared}
	assert_equal "$(reports)" ""
}

@test "wake-ups: none is reported twice" {
	SETTINGS=(LIBSDP_SPIN_US=0)
	use_default_move_after
	on_one_side library streams --repeat "$(by_size 2 20)" 'wake.socket_that_moves*'
}

@test "wake-ups: none is lost with a short spin" {
	SETTINGS=(LIBSDP_SPIN_US=3)
	stress_wake_ups "$(by_size 20000 1000000)" 'blocking*' poll poll_writer epoll_level 'epoll_edge*'
}

@test "wake-ups: none is lost without the system calls that Linux 4.18 lacks" {
	SETTINGS=(LIBSDP_SPIN_US=0 "$BUILD/tests/old_kernel")
	stress_wake_ups "$(by_size 20000 1000000)" disturbed_{blocking,epoll_level,epoll_edge}
}

@test "wake-ups: a call that is counted during a return does not undo the countdown to the next move" {
	"$BUILD/tests/countdown" 10000000
}

@test "wake-ups: a fork amid a request to the service thread does not keep the child from making it" {
	"$BUILD/tests/forked_work"
}
