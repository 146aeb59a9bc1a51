#!/usr/bin/env bats
# The library works where it was installed, with nothing of the checkout in reach.
# shellcheck disable=SC2016
# bats file_tags=full
# shellcheck source=tests/helpers/one-host.bash
source "$BATS_TEST_DIRNAME/helpers/one-host.bash"

# assert_copy_moves SOCAT...
assert_copy_moves() {
	local port bytes=50000000
	port=$(free_port a)
	start a sink "$@" -u "TCP-LISTEN:$port" STDOUT
	wait_for_port a "$port"
	start_counting
	head -c "$bytes" /dev/zero | "${IN_NAMESPACE[@]}" "$@" -u STDIN "TCP:127.0.0.1:$port"
	wait_for_exit sink
	mv "$WORK/sink.log" "$WORK/received"
	cmp "$WORK/received" <(head -c "$bytes" /dev/zero)
	assert_left_tcp "$bytes"
}

@test "installed from a clone that is then deleted, it moves a connection" {
	git clone -q "file://$ROOT" "$WORK/clone"
	env -u MAKEFLAGS -u BUILD make -s -j2 -C "$WORK/clone" install PREFIX="$WORK/prefix"
	rm -rf "$WORK/clone"
	assert_copy_moves env "LD_LIBRARY_PATH=$WORK/prefix/lib" LD_PRELOAD=libsdp.so socat
}

@test "the debs are clean under lintian, and move a connection in a root without the RDMA libraries" {
	cd "$WORK"
	"$ROOT/packaging/build-package" deb 1.2.3 . >build.log
	lintian --fail-on error,warning ./*.deb
	assert_equal "$(dpkg-deb --info libsdp_1.2.3_*.deb conffiles)" /etc/libsdp.conf
	dpkg-deb --extract libsdp_1.2.3_*.deb root
	dpkg-deb --extract libsdp-slurm_1.2.3_*.deb root
	[[ -f root$(awk '/^optional/ { print $2 }' root/etc/slurm/plugstack.conf.d/sdp.conf) ]]
	root/usr/bin/sdp run --trust hosts -- grep -q "$WORK/root/usr/lib/.*/libsdp.so.1" /proc/self/maps

	{
		echo /usr/bin/env /usr/bin/socat
		ldd /usr/bin/socat | grep -o '/[^ ]*'
		dpkg-query -L libc6 | grep /ld-linux
		dpkg-query -L "$(dpkg-deb --field libsdp_1.2.3_*.deb Depends | grep -o 'libconfig[0-9a-z]*')" | grep '\.so'
	} | xargs cp --dereference --parents -t root
	mkdir root/proc
	assert_copy_moves unshare --mount sh -ec 'mount --rbind /proc root/proc; exec chroot root "$@"' - \
		/usr/bin/env LD_PRELOAD=libsdp.so /usr/bin/socat
}
