#!/usr/bin/env bats
# The behaviour suite on one host, and what promise 5 says of the library as a file.
# shellcheck disable=SC2034 # suite.bash reads SETTINGS

load helpers/one-host
load support/suite

NEEDS=()
((UID != 0)) || NEEDS=(--with root)

@test "behaviour: kernel TCP passes" {
	on_one_side plain behaviour "${NEEDS[@]}" --slice "$(by_size 3 1)"
}

@test "behaviour: a case fails if its bytes are not on the path that the run expects" {
	run -1 on_one_side plain behaviour --path shm --patience 1 --role client peek_blocks
	[[ $output == *"in vain for ping_bypasses_tcp"* ]]
}

@test "behaviour: shm passes every case" {
	on_one_side library behaviour "${NEEDS[@]}"
}

@test "behaviour: shm passes with the default move_after" {
	use_default_move_after
	on_one_side library behaviour "${NEEDS[@]}" --slice "$(by_size 3 1)"
}

# bats test_tags=full
@test "behaviour: an end of file keeps its place in epoll's order while its socket returns to the kernel's set" {
	use_default_move_after
	on_one_side library behaviour --role client --repeat 300 'arrival_order.end_of_file_*'
}

@test "behaviour: long waits sleep, with the default move_after" {
	use_default_move_after
	on_one_side library behaviour '*.rests_in_a_long_*'
}

# bats test_tags=full
@test "behaviour: shm passes every case with no spinning" {
	SETTINGS=(LIBSDP_SPIN_US=0)
	on_one_side library behaviour "${NEEDS[@]}"
}

@test "behaviour: epoll without the system calls that Linux 4.18 lacks" {
	SETTINGS=(LIBSDP_SPIN_US=0 "$BUILD/tests/old_kernel")
	on_one_side library behaviour --slice "$(by_size 3 1)" --except '*pwait2*' 'epoll.*' 'arrival_order.*' 'waiting.*epoll*'
}

# bats test_tags=full,root
@test "behaviour: sendfile from a file system that is slow to answer" {
	on_one_side plain behaviour --with fuse 'slow_read_*'
	on_one_side library behaviour --with fuse 'slow_read_*'
}

@test "behaviour: the library at the near end only" {
	on_two_sides library plain behaviour "${NEEDS[@]}" --slice "$(by_size 3 1)"
}

@test "behaviour: the library at the far end only" {
	on_two_sides plain library behaviour "${NEEDS[@]}" --slice "$(by_size 3 1)"
}

@test "guest: a rule still knows the program after it has overwritten its title and environment" {
	echo 'rules = ({ use = "both"; program = "behaviour"; });' >"$WORK/rules.conf"
	SETTINGS=("LIBSDP_CONFIG_FILE=$WORK/rules.conf")
	on_one_side library behaviour 'title_and_*'
}

@test "guest: idle connections cost no CPU" {
	on_one_side library behaviour --role client --rounds "$(by_size 1200 5000)" --patience 20 'idle_connections_*'
}

exported_names() { nm -D --defined-only "$1" | awk '{ sub(/@.*/, "", $3); print $3 }' | sort -u; }

@test "guest: the library exports only calls of libc and liburing" {
	local libc
	libc=$(ldd "$LIBSDP" | awk '$1 == "libc.so.6" { print $3 }')
	exported_names "$LIBSDP" | grep -qx recv
	# pidfd_spawn came with glibc 2.39.
	assert_equal "$(comm -23 <(exported_names "$LIBSDP") <(exported_names "$libc") | grep -v -e ^io_uring_ -e ^pidfd_spawn)" ""
}

@test "guest: loading the library needs only libc" {
	run -0 objdump -p "$LIBSDP"
	[[ $output == *NEEDED*libc.so.6* ]]
	# Before glibc 2.34 its threads and dlopen were files of their own.
	assert_equal "$(awk '$1 == "NEEDED" && $2 !~ /^(libc|libdl|libpthread|ld-linux.*)\.so/' <<<"$output")" ""
}

# What the bystander prints, and its calls that name a file or make a thread or a descriptor, less the loader's.
trace_bystander() {
	strace -f -qq -e signal=none -e trace=%file,%net,clone,clone3,memfd_create,eventfd2,epoll_create1,pipe2,timerfd_create \
		-o "$WORK/trace" "$@" "$BUILD/tests/bystander"
	grep -v -e 'libsdp\.so' -e AT_EMPTY_PATH "$WORK/trace" | sed -E 's/^[0-9]+ +//; s/\(([^"]*("[^"]*"))?.*/ \2/'
}

@test "guest: a process without TCP sockets gets no thread, no descriptor and no file read" {
	run -0 trace_bystander
	[[ $output == *"/proc/self/task: 1"*socketpair* ]]
	local without=$output
	run -0 trace_bystander -E "LD_PRELOAD=$LIBSDP" -E LIBSDP_MOVE_AFTER=0
	diff <(echo "$without") <(echo "$output")
}

@test "guest: calls work before any constructor, and from inside an allocator that is starting" {
	choose_wrapper library
	assert_equal "$(on a timeout 20 "${WRAPPER[@]}" "$BUILD/tests/early_bird")" "done"
	assert_equal "$(on a timeout 20 "${WRAPPER[@]}" "$BUILD/tests/early_bird" allocator-first)" "done"
}

@test "guest: reading a rules file fits on a fiber's stack" {
	echo 'rules = ({ use = "both"; });' >"$WORK/rules.conf"
	SETTINGS=("LIBSDP_CONFIG_FILE=$WORK/rules.conf")
	on_one_side library behaviour fibers.first_socket_and_move
}

@test "guest: the service thread has its stack beside large thread-local variables" {
	SETTINGS=("LD_PRELOAD=$LIBSDP $BUILD/tests/large_tls.so")
	on_one_side library behaviour one_service_thread_at_most
}

@test "guest: a filter that would kill for our calls gives the reason forbidden" {
	SETTINGS=(LIBSDP_LOG_LEVEL=7)
	for call in memfd_create eventfd2; do
		run -0 on_one_side library behaviour "filter_kills_for_$call"
		[[ $output == *"stays on TCP (forbidden)"* ]]
	done
}
