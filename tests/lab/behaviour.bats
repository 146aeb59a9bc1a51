#!/usr/bin/env bats
# The behaviour suite between two hosts, and the cases that need the guests' kernel.
# shellcheck disable=SC2034 # suite.bash reads SETTINGS and FAR_ADDRESS

load ../helpers/lab
load ../support/suite

OPTIONS=(--patience 40 --with root --with io_uring --with tls)

setup() {
	lab_setup
	on_both modprobe tls
}

# An odd slice takes both roles in turn.
@test "behaviour: kernel TCP passes between two hosts" {
	on_two_sides plain plain behaviour "${OPTIONS[@]}" --slice "$(by_size 61 11)"
}

# fabric.bats runs every case, in both roles.
@test "behaviour: a slice passes on verbs" {
	on_two_sides library library behaviour "${OPTIONS[@]}" --slice 11
}

@test "behaviour: a writer that a signal kills loses no byte on verbs" {
	on_two_sides library library behaviour "${OPTIONS[@]}" --role client 'dying.*'
}

# bats test_tags=full
@test "behaviour: a move on verbs leaves the lowest free number to the program, in each role" {
	use_default_move_after
	for role in client server; do
		on_two_sides library library behaviour "${OPTIONS[@]}" --role $role 'racing.the_lowest_free*'
	done
}

@test "behaviour: a slice passes on verbs with the default move_after" {
	use_default_move_after
	on_two_sides library library behaviour "${OPTIONS[@]}" --slice "$(by_size 47 11)" --seed 2
}

# bats test_tags=full
@test "behaviour: verbs passes over IPv6" {
	FAR_ADDRESS=$(address b ipv6)
	on_two_sides library library behaviour "${OPTIONS[@]}" --slice 23
}

# bats test_tags=full
@test "behaviour: the library on one of two hosts" {
	on_two_sides library plain behaviour "${OPTIONS[@]}" --slice 23
	on_two_sides plain library behaviour "${OPTIONS[@]}" --slice 23 --seed 2
}

@test "behaviour: kernel TLS and io_uring on shm" {
	on_one_side plain behaviour "${OPTIONS[@]}" --role client 'liburing.*'
	on_one_side library behaviour "${OPTIONS[@]}" kernel_tls '*uring.*'
	SETTINGS=(LIBSDP_DENY_IO_URING=true)
	on_one_side library behaviour "${OPTIONS[@]}" --with deny_io_uring 'denied_ring_*'
}

# bats test_tags=guests
@test "guest: nothing is sized by a descriptor limit of 2^30" {
	choose_wrapper library
	on a sh -c 'echo 1073741816 >/proc/sys/fs/nr_open'
	on a prlimit --nofile=1073741816 --as=1000000000 "${WRAPPER[@]}" "$BUILD/tests/behaviour" run --path shm \
		"${OPTIONS[@]}" --role client dup_shares_the_stream set_inside_a_set
}
