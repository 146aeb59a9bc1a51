#!/usr/bin/env bats
# Another processor, and the oldest C library and kernel headers that the source promises to build with.
# bats file_tags=full
load helpers/one-host
load helpers/conda

# build VARIABLE=VALUE... TARGET...   Into $WORK/build. The headers of libconfig, Nettle and rdma-core are this host's.
build() {
	env -u MAKEFLAGS make -s -j"$(nproc)" -C "$ROOT" BUILD="$WORK/build" \
		CPPFLAGS="-idirafter /usr/include -idirafter /usr/include/$(cc -print-multiarch)" "$@"
}

@test "it builds for arm64, where the state machine and the ring pass and the library loads" {
	local arm=(qemu-aarch64 -L /usr/aarch64-linux-gnu)
	build CC=aarch64-linux-gnu-gcc all "$WORK"/build/tests/{simulation,ring}
	"${arm[@]}" "$WORK/build/tests/simulation" 1 100000
	"${arm[@]}" "$WORK/build/tests/ring" 300000
	run -0 "${arm[@]}" -E "LD_PRELOAD=$WORK/build/libsdp.so" -E LD_DEBUG=files "$WORK/build/sdp" explain client x 10.0.0.1:1
	[[ $output == *"calling init: $WORK/build/libsdp.so"* && $output == *$'\nboth '* ]]
}

# bats test_tags=conda
@test "it builds with glibc 2.28 and the headers of Linux 4.18, and moves a connection under that glibc" {
	local old port
	old=$(echo "$(conda_install sysroot_linux-64=2.28)"/*/sysroot)
	grep -qE 'define\s+__GLIBC_MINOR__\s+28' "$old/usr/include/features.h"
	grep -q "LINUX_VERSION_CODE $((4 << 16 | 18 << 8))" "$old/usr/include/linux/version.h"
	build CFLAGS="-O1 --sysroot=$old" all LDFLAGS="-B$old/usr/lib64 -L$old/usr/lib64 -Wl,--no-undefined \
		-Wl,--dynamic-linker=$old/lib64/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath=$old/lib64"
	port=$(free_port)
	start a listener env "HOME=$WORK" "$WORK/build/sdp" ping --listen "127.0.0.1:$port"
	wait_for_port a "$port"
	grep -q "$old/lib64/libc" "/proc/$(pid_of listener)/maps"
	run -0 on a env "HOME=$WORK" "$WORK/build/sdp" ping "127.0.0.1:$port"
	[[ ${lines[1]} == shm*MB/s ]]
}
