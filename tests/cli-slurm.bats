#!/usr/bin/env bats
# The SPANK plugin, in a Slurm of one node that runs as the caller.
# shellcheck disable=SC2016
# bats file_tags=full
# shellcheck source=tests/helpers/one-host.bash
source "$BATS_TEST_DIRNAME/helpers/one-host.bash"
# shellcheck source=tests/conf/mpi.bash
source "$BATS_TEST_DIRNAME/conf/mpi.bash"
load helpers/manual

node_is_idle() { [[ $(on a sinfo -h -o %t) == idle ]]; }

setup() {
	one_host_setup
	add_interface
	env -u MAKEFLAGS make -s -C "$ROOT" BUILD="$(realpath --relative-base="$ROOT" "$BUILD")" install install-slurm \
		PREFIX="$WORK/prefix" SLURM_CONFDIR="$WORK"
	cd "$WORK" || return
	export HOME=$WORK SLURM_CONF=$WORK/slurm.conf
	cat >slurm.conf <<-END
		ClusterName=test
		SlurmctldHost=$(hostname -s)(127.0.0.1)
		SlurmUser=$(id -un)
		SlurmdUser=$(id -un)
		AuthInfo=socket=$WORK/munge.socket
		StateSaveLocation=$WORK/state
		SlurmdSpoolDir=$WORK/spool
		SlurmctldPidFile=$WORK/slurmctld.pid
		SlurmdPidFile=$WORK/slurmd.pid
		PlugStackConfig=$WORK/sdp.conf
		ProctrackType=proctrack/pgid
		MailProg=/bin/true
		SchedulerParameters=batch_sched_delay=0
		SlurmdParameters=config_overrides
		NodeName=node NodeAddr=127.0.0.1 CPUs=2
		PartitionName=all Nodes=node Default=YES
	END
	mkdir state spool
	mungekey --create --keyfile munge.key
	start a munged munged --foreground --force --key-file "$WORK/munge.key" --socket "$WORK/munge.socket" \
		--pid-file "$WORK/munged.pid" --seed-file "$WORK/munged.seed"
	eventually 20 test -S munge.socket
	start a slurmctld slurmctld -D
	wait_for_port a 6817
	start a slurmd slurmd -D -N node
	eventually 60 node_is_idle
}

@test "srun --sdp loads the library into that job alone" {
	local report='echo "${LD_PRELOAD:-none}" "${LIBSDP_SCOPE:-none}" $(grep -l libsdp.so.1 /proc/self/maps)'
	assert_equal "$(on a srun sh -c "$report")" "none none"
	assert_equal "$(on a srun --sdp sh -c "$report")" "$WORK/prefix/lib/libsdp.so.1 none /proc/self/maps"
	[[ -s .config/libsdp/key || -r /etc/libsdp.key ]]
	assert_equal "$(on a srun --sdp=mpi --export=LD_PRELOAD=libm.so.6 /bin/sh -c "$report")" \
		"libm.so.6:$WORK/prefix/lib/libsdp.so.1 mpi /proc/self/maps"
	run ! on a srun --sdp=some true
	[[ $output == *"scope must be all, launch or mpi"* ]]
}

@test "the manual's srun and sbatch run under the library" {
	printf '#!/bin/sh\ngrep -l libsdp.so.1 /proc/self/maps >>loaded\n' | tee solver >job.sh
	chmod +x solver
	on a sh -ec "$(manual_blocks docs/jobs.md 'sh slurm')"
	eventually 60 awk 'END { exit NR < 2 }' loaded
}

@test "sbatch --sdp reaches the ranks of mpirun and srun" {
	cat >job <<-'END'
		#!/bin/sh
		mpirun --bind-to none -n 2 grep -l libsdp.so.1 /proc/self/maps
		srun printenv LD_PRELOAD
	END
	on a timeout 100 sbatch --sdp --wait -n 2 -o job.log job
	assert_equal "$(grep -cx /proc/self/maps job.log) $(grep -cx "$WORK/prefix/lib/libsdp.so.1" job.log)" "2 2"
}
