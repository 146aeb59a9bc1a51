#!/usr/bin/env bats
# The long seeded tests on one host. A failure prints the --seed that repeats it.
# shellcheck disable=SC2034 # suite.bash reads SETTINGS

load helpers/one-host
load support/suite

@test "streams: kernel TCP passes every case" {
	on_one_side plain streams --rounds 8 --repeat "$(by_size 1 5)"
}

@test "streams: sends of 1 byte to 64 MiB arrive exact, both ways at once" {
	# With 256 MiB in all, one send is sure to be of 64 MiB.
	on_one_side library streams --rounds 256 duplex.blocking_threads duplex.edge_loop
	on_one_side library streams --rounds 8 --repeat "$(by_size 2 20)" 'duplex.*'
}

@test "streams: the writer closes or exits right after its last send" {
	on_one_side library streams --rounds "$(by_size 4 64)" --repeat "$(by_size 10 40)" 'leaving.*'
}

@test "streams: a buffer is reused, unmapped or remapped right after a send" {
	on_one_side library streams --rounds "$(by_size 20 200)" 'buffers.*'
}

@test "streams: random calls get the answers of kernel TCP" {
	on_one_side library streams --rounds 200 --repeat "$(by_size 50 500)" 'differential.*'
}

@test "streams: kill -9 never gives a clean end of file after a gap" {
	# Five cases in two roles: a thousand moments in full.
	on_one_side library streams --repeat "$(by_size 10 100)" 'kill.*'
}

@test "streams: shm passes with the default move_after" {
	use_default_move_after
	on_one_side library streams --rounds "$(by_size 8 64)" --slice "$(by_size 3 1)" --repeat "$(by_size 2 10)"
}
