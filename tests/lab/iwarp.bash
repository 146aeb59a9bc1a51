# Puts Soft-iWARP in the place of Soft-RoCE. Sourced by lab, after guests.bash.
# shellcheck disable=SC2154 # those set cache and kernel

# Debian's kernel leaves the driver out, so it is built from that kernel's source package.
build_siw() (
	echo "lab: building Soft-iWARP in $kernel, once" >&2
	release=$(basename "$kernel"/lib/modules/*)
	version=$(apt-cache show --no-all-versions "linux-headers-$release" 2>/dev/null | sed -n 's/^Version: //p')
	[[ -n $version ]] || die "apt no longer has the headers of $release: take the lab down and remove $kernel"
	rm -rf "$kernel/siw.part"
	mkdir "$kernel/siw.part"
	cd "$kernel/siw.part" || exit
	mapfile -t packages < <(apt-cache depends "linux-headers-$release" | grep -o 'linux-\(headers-.*-common\|kbuild-.*\)$')
	apt-get -qq -o APT::Sandbox::User="$(id -un)" download "linux-headers-$release" "${packages[@]}" \
		"linux-source-$(cut -d. -f1,2 <<<"$release")=$version"
	for package in ./*.deb; do dpkg-deb -x "$package" .; done
	tar -xf usr/src/linux-source-*.tar.xz --strip-components 4 --wildcards '*/drivers/infiniband/sw/siw'
	headers=$PWD/usr/src/linux-headers-$release
	sed -i "s|/usr/src|$PWD&|g" "$headers/Makefile"
	env -u MAKEFLAGS make -s -C "$headers" M="$PWD/siw" CONFIG_RDMA_SIW=m CONFIG_DEBUG_INFO_BTF_MODULES= modules
	strip --strip-debug siw/siw.ko
	mv siw/siw.ko "$kernel/"
	rm -r "$kernel/siw.part"
)

# use_provider rxe|siw
use_provider() {
	local side lock other=siw
	if [[ $1 == siw ]]; then
		other=rxe
		exec {lock}>"$cache/siw.lock"
		flock "$lock"
		[[ -e $kernel/siw.ko ]] || build_siw
		exec {lock}>&-
	fi
	for side in a b; do
		# shellcheck disable=SC2016
		"$0" run "$side" sh -ec '
			if [ "$0" = siw ] && [ ! -e /sys/module/siw ]; then
				modprobe -a iw_cm libcrc32c crc32c_generic
				insmod /lab/kernel/siw.ko
			fi
			[ ! -e "/sys/class/infiniband/${1}0" ] || rdma link delete "${1}0"
			[ -e "/sys/class/infiniband/${0}0" ] || rdma link add "${0}0" type "$0" netdev eth0' "$1" "$other"
	done
}
