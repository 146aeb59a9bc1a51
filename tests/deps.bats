#!/usr/bin/env bats
# scripts/deps, with the real apt and dpkg, on a root folder and a package of the test's own.
# shellcheck disable=SC2016
# shellcheck source=tests/conf/helpers.bash
source "$BATS_TEST_DIRNAME/conf/helpers.bash"

# A server that installs itself as debhelper's scripts do.
make_package() {
	mkdir -p package/{DEBIAN,etc/init.d,lib/systemd/system} archive
	printf '%s\n' 'Package: toy-server' 'Version: 1' 'Architecture: all' 'Maintainer: none' 'Description: none' >package/DEBIAN/control
	printf '%s\n' '[Service]' 'ExecStart=/bin/true' '[Install]' 'WantedBy=multi-user.target' >package/lib/systemd/system/toy.service
	printf '%s\n' '#!/bin/sh' '### BEGIN INIT INFO' '# Provides: toy' '# Default-Start: 2' '# Default-Stop: 0' '### END INIT INFO' \
		>package/etc/init.d/toy
	cat >package/DEBIAN/postinst <<-'END'
		#!/bin/sh -e
		update-rc.d toy defaults
		! deb-systemd-helper --quiet was-enabled toy.service || deb-systemd-helper enable toy.service
		for starter in invoke-rc.d deb-systemd-invoke; do command -v $starter; done >"$DPKG_ROOT/starters"
	END
	chmod 755 package/DEBIAN{,/postinst} package/etc/init.d/toy
	dpkg-deb --root-owner-group --build package archive/toy.deb >/dev/null
	{ cat package/DEBIAN/control && echo "Filename: toy.deb" && echo "Size: $(stat -c %s archive/toy.deb)" &&
		echo "SHA256: $(sha256sum archive/toy.deb | cut -d' ' -f1)"; } >archive/Packages
}

# in_root FOLDER COMMAND...   For that command, apt and dpkg manage the folder.
in_root() {
	local root=$PWD/$1
	mkdir -p "$root"/{etc/apt/{apt.conf,preferences}.d,var/{lib/{dpkg,apt/lists},cache/apt/archives,log/apt}}
	touch "$root/var/lib/dpkg/status"
	echo "deb [trusted=yes] file:$PWD/archive ./" >"$root/etc/apt/sources.list"
	echo "Dir \"$root\"; APT::Sandbox::User root;
		DPkg::Options { \"--root=$root\"; \"--log=$root/log\"; \"--force-script-chrootless\"; };" >"$root/apt.conf"
	APT_CONFIG=$root/apt.conf unshare --map-root-user "${@:2}"
}

enabling_links() { find "$1/etc" -type l \( -name 'S*toy' -o -name toy.service \) | wc -l; }

@test "a server that scripts/deps installs is neither started nor enabled, by its next upgrade either" {
	make_package
	cp -a "$ROOT/scripts" .
	echo 'demo toy-server' >scripts/packages
	in_root usual sh -c 'apt-get update && apt-get install -y toy-server'
	assert_equal "$(enabling_links usual)" 2

	run -0 in_root ours scripts/deps demo
	assert_equal "${#lines[@]}" 1
	assert_equal "$(enabling_links ours)" 0
	assert_equal "$(xargs realpath <ours/starters | uniq)" "$(realpath scripts/no-services/invoke-rc.d)"
	in_root ours apt-get install -y --reinstall toy-server
	assert_equal "$(enabling_links ours)" 0
}
