#!/usr/bin/env bats
# The long seeded tests on verbs. A failure prints the --seed that repeats it.
# shellcheck disable=SC2034,SC2030,SC2031 # suite.bash reads SETTINGS

load ../helpers/lab
load ../support/suite

teardown() {
	lab_teardown
	[[ -z ${DELAYED:-} ]] || on a tc qdisc delete dev eth0 root
}

on_verbs() { on_two_sides library library streams --patience 40 "$@"; }

@test "streams: random sends arrive exact, both ways at once" {
	SETTINGS=(LIBSDP_ZCOPY_THRESHOLD=64K)
	on_verbs --rounds "$(by_size 2 8)" --slice "$(by_size 2 1)" --seed 2 'duplex.*'
}

# bats test_tags=guests
@test "streams: bulk goes on through a move whose START comes after TCP's last byte" {
	DELAYED=yes
	on a sh -ec 'tc qdisc add dev eth0 root handle 1: prio
		tc qdisc add dev eth0 parent 1:3 netem delay 70ms
		tc filter add dev eth0 parent 1: protocol ip u32 match ip dport 4791 0xffff flowid 1:3'
	on_verbs --role client --repeat "$(by_size 1 3)" duplex.one_way_bulk_through_the_move
}

# bats test_tags=full
@test "streams: a send of 64 MiB arrives exact" {
	on_verbs --rounds 256 duplex.blocking_threads
}

@test "streams: the writer closes or exits right after its last send" {
	on_verbs --rounds 2 --slice "$(by_size 3 1)" --repeat "$(by_size 1 3)" 'leaving.*'
}

@test "streams: a buffer is reused, unmapped or remapped right after a send" {
	SETTINGS=(LIBSDP_ZCOPY_THRESHOLD=64K)
	on_verbs --rounds "$(by_size 2 10)" 'buffers.*'
}

@test "streams: random calls get the answers of kernel TCP" {
	on_verbs --repeat "$(by_size 1 10)" 'differential.*'
}

@test "streams: kill -9 never gives a clean end of file after a gap" {
	on_verbs --rounds 3000 --slice "$(by_size 3 1)" --repeat "$(by_size 1 10)" 'kill.*'
}

@test "streams: a slice passes with the default move_after" {
	use_default_move_after
	on_verbs --rounds 2 --slice "$(by_size 9 3)"
}

@test "streams: no wake-up is lost" {
	SETTINGS=(LIBSDP_SPIN_US=0)
	on_verbs --rounds "$(by_size 200 2000)" 'wake.*'
}
