#!/usr/bin/env bats
# Which sends zcopy_threshold = "auto" copies, and how a zero-copy transfer registers its buffers.
# shellcheck disable=SC2034,SC2030,SC2031 # traffic.bash reads SERVER and CLIENT

load ../helpers/lab
load ../verbs/traffic
load ../verbs/prices

KIB=1024 MIB=1048576

# percent_copied SIZE COUNT VARIABLE...   Sets $COPIED to the writer's share.
percent_copied() {
	SDP+=("$PRICED" "${@:3}")
	copy "$1" "$2"
	COPIED=$(awk -v all=$(($1 * $2)) '$1 == "copied" { print int(100 * $2 / all) }' "$WORK/client.log")
	report "$COPIED% copied"
}

# bats test_tags=guests
@test "zero-copy: at UCX's prices, auto copies 64 KiB" {
	percent_copied $((64 * KIB)) 300 "$REGISTRATION_PRICE" "$COPY_PRICE"
	((COPIED >= 90 && COPIED < 100)) # the rest was the trial
}

# bats test_tags=guests,full
@test "zero-copy: with registration free, auto sends 1 MiB uncopied" {
	percent_copied $MIB 100 "$COPY_PRICE"
	((COPIED < 20))
}

# bats test_tags=guests,full
@test "zero-copy: auto turns to copying 1 MiB where registration is dear" {
	CLIENT=('STRICT_REGISTRATION_PRICE=100000000,0') # a reader so slow would miss the offers
	percent_copied $MIB 100
	((COPIED > 70))
}

# bats test_tags=guests,full
@test "zero-copy: auto turns to sending 256 KiB uncopied where copies are dear" {
	percent_copied $((256 * KIB)) 300 COPY_PRICE=0,100000
	((COPIED < 35))
}

# bats test_tags=guests,full
@test "zero-copy: a threshold is obeyed, whatever it costs" {
	CLIENT=('STRICT_REGISTRATION_PRICE=30000000,0')
	percent_copied $((64 * KIB)) 150 LIBSDP_ZCOPY_THRESHOLD=64K
	((COPIED < 10))
}

@test "zero-copy: each end registers a chunk at a time, while earlier ones are under way" {
	percent_copied $((4 * MIB)) 5 LIBSDP_ZCOPY_THRESHOLD=64K STRICT_REPORT=1
	((COPIED < 10))
	for side in client server; do
		assert_logged $side "strict: the program's bytes were registered 524288 at a time"
		grep -q 'at a time, [23] regions at once' "$WORK/$side.log"
	done
}

@test "zero-copy: the stream is exact when registering fails in the middle of a transfer" {
	SERVER=(STRICT_REFUSE_EVERY=5)
	CLIENT=(STRICT_REFUSE_EVERY=7)
	percent_copied $((3 * MIB + 8)) 8 LIBSDP_ZCOPY_THRESHOLD=64K
	((COPIED < 50))
	assert_equal "$(lines_in client "returned to TCP (link)")" 0
}
