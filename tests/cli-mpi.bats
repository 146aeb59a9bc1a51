#!/usr/bin/env bats
# `sdp run -- mpirun` with a daemon that is started as on another host.
# shellcheck disable=SC2016,SC2030,SC2031
# shellcheck source=tests/helpers/one-host.bash
source "$BATS_TEST_DIRNAME/helpers/one-host.bash"
# shellcheck source=tests/conf/mpi.bash
source "$BATS_TEST_DIRNAME/conf/mpi.bash"
load helpers/manual
load helpers/conda

setup() {
	one_host_setup
	add_interface
	export WORK HOME=$WORK
	export OMPI_MCA_plm_rsh_agent=$ROOT/tests/conf/remote-shell PRTE_MCA_plm_ssh_agent=$ROOT/tests/conf/remote-shell
	JOB=(timeout 60 mpirun --bind-to none --mca pml ob1 --mca btl "tcp,self" --host "127.0.0.1,192.0.2.2" -n 2)
}

assert_run_reaches_ranks() {
	local odd="$WORK/a b;\$(touch ran)'\".conf"
	local rank='echo "${REMOTE:-here}" $(grep -lF libsdp.so /proc/$$/maps /proc/$PPID/maps | wc -l) $("$0" decide)'
	echo 'rules = ( { use = "both"; } );' >"$odd"
	run -0 on a "$BUILD/sdp" run --move-after 1 -- "$BUILD/sdp" run --config "$odd" --move-after 3 -- \
		"${JOB[@]}" sh -c "$rank" "$BUILD/tests/conf_probe"
	grep -qx '192.0.2.2 2 both line=1 move_after=3 trust=key shm verbs' <<<"$output"
	grep -qx 'here 2 both line=1 move_after=3 trust=key shm verbs' <<<"$output"

	run -0 on a "${JOB[@]}" sh -c "$rank" "$BUILD/tests/conf_probe"
	grep -q '^192.0.2.2 0 ' <<<"$output"
}

@test "run reaches the daemons and ranks of other hosts, with odd values intact" {
	assert_run_reaches_ranks
}

@test "each scope moves its own traffic and no other" {
	build_ring
	assert_scopes_hold "${JOB[@]}"
}

@test "the manual's job runs under the library" {
	local command
	command=$(manual_blocks docs/jobs.md 'sh mpi')
	printf '#!/bin/sh\ngrep -l libsdp.so /proc/self/maps\n' >"$WORK/solver"
	chmod +x "$WORK/solver"
	run -0 on a env -C "$WORK" "PATH=$BUILD:$PATH" timeout 60 sh -c "${command/node1,node2/127.0.0.1,192.0.2.2}"
	assert_equal "$(grep -cx /proc/self/maps <<<"$output")" 2
}

# bats test_tags=full,conda
@test "Open MPI 5: run reaches other hosts, and each scope moves its own traffic" {
	PATH=$(conda_install openmpi=5)/bin:$PATH
	[[ $(mpirun --version) == *"Open MPI) 5."* ]]
	assert_run_reaches_ranks
	build_ring
	assert_scopes_hold "${JOB[@]}"
}

# bats test_tags=full,conda
@test "MPICH: run reaches other hosts, though Hydra passes no variable on, and the ranks' traffic moves" {
	PATH=$(conda_install mpich=5)/bin:$PATH
	export HYDRA_LAUNCHER_EXEC=$ROOT/tests/conf/remote-shell
	JOB=(timeout 60 mpiexec -localhost 127.0.0.1 -hosts "127.0.0.1,192.0.2.2" -n 2 -genvnone)
	assert_run_reaches_ranks
	build_ring "-Wl,-rpath,${PATH%%:*}/../lib"
	for scope in none mpi; do assert_scope_holds "$scope" "${JOB[@]}" -genv MPIR_CVAR_NOLOCAL 1 -genv FI_PROVIDER tcp -genv UCX_TLS tcp; done
}
