#!/usr/bin/env bats
# The suites on verbs, with the sanitized builds of the library at both ends. Nothing is suppressed.

load ../helpers/lab
load ../support/suite
load ../sanitizers

on_verbs() { clean on_two_sides library library "$1" --patience 60 "${@:2}"; }

@test "sanitizers on verbs: address, undefined behaviour and leaks, behaviour suite" {
	sanitized address
	on_verbs behaviour --with root "${NOT_FOR_LEAKS[@]}" --slice "$(by_size 97 13)"
}

@test "sanitizers on verbs: address, undefined behaviour and leaks, streams" {
	sanitized address
	on_verbs streams --rounds 2 --slice "$(by_size 17 3)"
}

# bats test_tags=full
@test "sanitizers on verbs: address, undefined behaviour and leaks, with the other managers and iWARP's way of sending" {
	sanitized address LIBSDP_CM=scm LIBSDP_WRITE_WITH_IMMEDIATE=false
	on_verbs streams --rounds 2 --role client 'buffers.*'
	sanitized address LIBSDP_CM=ucm
	on_verbs behaviour --with root "${NOT_FOR_LEAKS[@]}" --slice 89
}

# bats test_tags=full
@test "sanitizers on verbs: threads, behaviour suite" {
	sanitized thread
	on_verbs behaviour --with root "${NOT_FOR_THREAD[@]}" --slice 29
}

# bats test_tags=full
@test "sanitizers on verbs: threads, streams" {
	sanitized thread
	on_verbs streams --rounds 2 --slice 5
}
