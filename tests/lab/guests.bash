# Boots the two guests. Sourced by lab, and run in its state folder.
# shellcheck disable=SC2154 # lab sets here, checkout, cache and folder

kernel_package=${LAB_KERNEL_PACKAGE:-linux-image-6.12-amd64}
kernel=$cache/$kernel_package

unpack_kernel() (
	echo "lab: fetching $kernel_package into $cache, once" >&2
	rm -rf "$kernel.part"
	mkdir "$kernel.part"
	cd "$kernel.part" || exit
	image=$(apt-cache depends "$kernel_package" | awk '$1 == "Depends:" { print $2; exit }')
	[[ -n $image ]] || die "apt knows no $kernel_package: run apt-get update, or set LAB_KERNEL_PACKAGE"
	apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$image"
	dpkg-deb -x ./*.deb .
	rm ./*.deb
	[[ -d lib ]] || ln -s usr/lib lib
	# Unpacking a module is slow in an emulated guest.
	find lib/modules/*/kernel/{crypto,lib,net,fs/{9p,netfs,overlayfs},drivers/{char,virtio,infiniband/{core,sw}}} \
		-name '*.xz' -print0 | xargs -0r -n 100 -P "$(nproc)" unxz
	depmod -b . "$(basename lib/modules/*)"
	mv "$kernel.part" "$kernel"
)

make_initramfs() {
	local module user_id=$UID
	# The guests' user owns what this user owns, so both can write in the shared folder.
	((user_id)) || user_id=1000
	rm -rf root key key.pub
	mkdir -p root/lab/modules
	cp "$(command -v busybox)" root/lab/busybox
	cp "$here/guest-init" root/init
	modprobe -C /dev/null -d "$kernel" -S "$(basename "$kernel"/lib/modules/*)" --show-depends \
		-a virtio_pci virtio_console 9pnet_virtio 9p overlay | awk '$1 == "insmod" && !seen[$0]++' |
		while read -r _ module; do
			xz -dcf "$module" >"root/lab/modules/${module##*/}"
			echo "${module##*/}"
		done >root/lab/modules/order
	(umask 077 && ssh-keygen -q -t ed25519 -N '' -C lab -f key)
	cp key key.pub root/lab/
	echo "a,b $(<key.pub)" >known_hosts
	echo "checkout=$(quote "$checkout") folder=$(quote "$folder") user_id=$user_id" >root/lab/settings
	(cd root && umask 077 && find . | cpio --quiet -o -H newc -R 0:0 >../initramfs)
	rm -r root
}

wait_for_socket() {
	local tries=300
	until [[ -S $1 ]]; do
		((tries--)) || die "QEMU did not start"
		sleep 0.1
	done
}

start_guest() {
	local side=$1 number=$2 listens=$3 wire tag path options=() private_network=(unshare --net)
	((UID == 0)) || private_network+=(--map-current-user)
	for wire in 0 1; do
		options+=(-netdev "stream,id=wire$wire,server=$listens,addr.type=unix,addr.path=wire$wire"
			-device "virtio-net-pci,netdev=wire$wire,mac=52:54:00:77:0$wire:0$number,romfile=")
	done
	for path in usr:/usr etc:/etc "kernel:$kernel" "checkout:$checkout"; do
		tag=${path%%:*} path=${path#*:}
		options+=(-virtfs "local,path=${path//,/,,},mount_tag=$tag,security_model=none,multidevs=remap,readonly=on")
	done
	# QEMU 7.2's cmpxchg16b can leave rubbish in the flags, which under load ends in a double fault: hence clearcpuid.
	setsid timeout "${LAB_LIFETIME:-3600}" "${private_network[@]}" \
		qemu-system-x86_64 -accel tcg -cpu max -smp "${LAB_CPUS:-1}" -m "${LAB_MEMORY:-1536M}" \
		-nodefaults -display none -no-reboot -serial "file:$side.console.log" \
		-monitor "unix:$side.monitor,server=on,wait=off" \
		-kernel "$kernel"/boot/vmlinuz-* -initrd initramfs \
		-append "console=ttyS0 quiet panic=-1 mitigations=off clearcpuid=cx16 cryptomgr.notests side=$side number=$number" \
		-virtfs "local,path=${folder//,/,,},mount_tag=folder,security_model=none" \
		-device virtio-serial-pci -chardev "socket,id=ssh,path=$side.serial,server=on,wait=on" \
		-device virtserialport,chardev=ssh "${options[@]}" </dev/null &>"$side.qemu.log" &
	# Commands travel by ssh over a serial port, so they leave the guests' network counters alone.
	connect "$side" -F none -i key -o IdentitiesOnly=yes -o UserKnownHostsFile=known_hosts -o KexAlgorithms=curve25519-sha256 \
		-o ProxyCommand="socat - UNIX-CONNECT:$side.serial,retry=300,interval=0.1" "root@$side" &
	connections+=($!)
}

boot_guests() {
	local lock connections=()
	mkdir -p "$cache" "$folder"
	chmod 1777 "$folder"
	exec {lock}>"$cache/lock"
	flock "$lock"
	[[ -d $kernel ]] || unpack_kernel
	exec {lock}>&-
	make_initramfs
	rm -f wire[01] [ab].serial
	start_guest a 1 on
	wait_for_socket wire1
	start_guest b 2 off
	wait "${connections[0]}"
	wait "${connections[1]}"
}
