# For the tests that run mpirun, on one host or in the lab.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# On one host, Open MPI and Slurm want an interface besides loopback; their traffic still crosses loopback.
# An ordinary user can add one only while making a namespace, so the test goes on in an inner one.
# shellcheck disable=SC2016
add_interface() {
	local unshare=(unshare --net) outer=$NAMESPACE_PID
	((UID == 0)) || unshare+=(--map-current-user --keep-caps)
	start a inner "${unshare[@]}" sh -ec 'ip link add wire type veth peer name far-end
		ip address add 192.0.2.1/24 dev wire
		for link in lo far-end wire; do ip link set $link up; done
		touch "$0"
		exec sleep 600' "$WORK/ready"
	eventually 20 test -e "$WORK/ready"
	NAMESPACE_PID=$(pid_of inner)
	IN_NAMESPACE=("${IN_NAMESPACE[@]/#$outer/$NAMESPACE_PID}")
	kill "$outer"
	rm "$WORK/inner.a.started" # teardown ends it as the namespace's holder
}

# Built by the test, so that it fits whichever MPI is first in PATH.
# shellcheck disable=SC2120 # only some callers give options
build_ring() { OMPI_CC=cc MPICH_CC=cc mpicc "$ROOT/tests/conf/mpi_ring.c" -o "$WORK/ring" "$@"; }

has_printed() { [[ -e $WORK/printed ]] && (($(wc -c <"$WORK/printed") >= $1)); }

# assert_stat_shows SCOPE BYTES   That scope's programs, and no others, have received so much on the fast path.
assert_stat_shows() {
	local -A expected=([none]='' [launch]=launcher [mpi]=ring [all]='launcher ring')
	assert_equal "$(on a "$BUILD/sdp" stat --json | jq --raw-output --arg path "$FAST_PATH" --argjson bytes "$2" '[.processes[]
		| select(any(.connections[]; .path == $path and .moved_received >= $bytes)).program
		| sub("^(mpirun|prterun|orted|prted|mpiexec|hydra_pmi_proxy)$"; "launcher")] | unique | join(" ")')" "${expected[$1]}"
}

# Under Open MPI 5 a rank also has a TCP connection to its daemon, which moves first.
ranks_have_moved() {
	on a "$BUILD/sdp" stat --json | jq --exit-status '[.processes[] | select(.program == "ring").connections]
		| length > 0 and all(length > 1 and all(.path != "tcp"))' >/dev/null
}

assert_scopes_hold() {
	local scope
	for scope in none launch mpi all; do assert_scope_holds "$scope" "$@"; done
}

# assert_scope_holds launch|mpi|all|none MPIRUN...
# Two ranks exchange 8 MiB, and the far one prints 4 MiB, so the bytes on TCP tell which of the two moved.
# shellcheck disable=SC2016
assert_scope_holds() {
	local scope=$1 unit=$((1 << 20)) launcher=("$BUILD/sdp" run --scope "$1" --trust hosts --) least on_tcp
	case $scope in
	all) least=0 ;;
	mpi) least=4 ;;
	launch) least=8 ;;
	none) least=12 launcher=() ;;
	esac
	rm -f "$WORK/printed"
	touch "$WORK/before" "$WORK/after"
	start_counting
	# In large writes, since the lab's shared folder is slow.
	start a job sh -c '"$@" | dd bs=1M iflag=fullblock status=none of="$0"' "$WORK/printed" "${launcher[@]}" "${@:2}" "$WORK/ring" 4096 4096 "$WORK/before" "$WORK/after"
	eventually 200 assert_stat_shows "$scope" 0 2>/dev/null
	[[ $scope != all || $(mpirun --version) != *"Open MPI) 5."* ]] || eventually 200 ranks_have_moved
	rm "$WORK/before"
	eventually 200 has_printed $((4 * unit))
	assert_stat_shows "$scope" "$unit"
	rm "$WORK/after"
	wait_for_exit job
	on_tcp=$(tcp_bytes_counted)
	assert_equal "$(wc -c <"$WORK/printed")" $((4 * unit))
	report "scope $scope: $on_tcp bytes by TCP"
	((on_tcp >= least * unit && on_tcp < (least + 2) * unit)) || fail "expected about $least MiB by TCP" || return
	assert_fast_path_carried $(((10 - least) * unit))
}
