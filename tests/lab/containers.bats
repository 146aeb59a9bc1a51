#!/usr/bin/env bats
# A container engine, in a guest, where it may do as it likes with cgroups and the firewall.
# bats file_tags=full,guests

load ../helpers/lab
load ../helpers/manual

# The files of this host that those programs need.
image_files() {
	{
		printf '%s\n' "$@"
		ldconfig -p | awk '/libnettle.so.[0-9]/ { print $NF; exit }'
		ldd "$@" | grep -o '[[:space:]]/[^ ]*' | tr -d ' \t'
	} | sort -u
}

@test "containers: the manual's recipe for Podman moves Redis to shm" {
	image_files /usr/bin/redis-{server,cli,benchmark} | tar --create --dereference --files-from - -f "$WORK/image.tar"
	{
		cat <<-'END'
			mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup
			cd "$(mktemp -d)"
			printf '%s\n' '[storage]' 'driver = "vfs"' "graphroot = \"$PWD/images\"" "runroot = \"$PWD/run\"" >storage.conf
			printf '%s\n' '[containers]' 'cgroups = "disabled"' 'default_ulimits = []' 'log_driver = "k8s-file"' \
				'[network]' 'network_backend = "netavark"' "network_config_dir = \"$PWD/networks\"" \
				'[engine]' 'cgroup_manager = "cgroupfs"' 'events_logger = "none"' 'no_pivot_root = true' "tmp_dir = \"$PWD/podman\"" >containers.conf
			export CONTAINERS_STORAGE_CONF=$PWD/storage.conf CONTAINERS_CONF=$PWD/containers.conf TMPDIR=$PWD
			trap 'podman rm --force --time 0 redis; rm -rf "$PWD"' EXIT
			podman import --quiet "$WORK/image.tar" "$IMAGE"
		END
		manual_blocks docs/containers.md 'sh podman'
		# shellcheck disable=SC2016
		echo 'podman exec redis redis-cli info stats >"$WORK/stats"; grep veth /proc/net/dev >"$WORK/counters"'
	} >"$WORK/recipe"
	on a unshare --mount --net env "WORK=$WORK" IMAGE=localhost/redis "LIBRARY=$BUILD/libsdp.so.1" "PATH=$BUILD:$PATH" \
		timeout 400 bash -e "$WORK/recipe"
	local served on_tcp
	served=$(awk -F '[:\r]' '/^total_net_(in|out)put_bytes/ { sum += $2 } END { print sum }' "$WORK/stats")
	on_tcp=$(tr : ' ' <"$WORK/counters" | awk '{ print $3 + $11, $2 + $10 - 14 * ($3 + $11) }' | tcp_payload_of_packets)
	report "$on_tcp of $served bytes went by TCP"
	((served > 200000 * 40 && on_tcp > 0 && on_tcp < served / 4))
}
