#!/usr/bin/env bats
# One mpirun across both hosts, by ssh; and what needs a real root.
# shellcheck disable=SC2016
# shellcheck source=tests/helpers/lab.bash
source "$BATS_TEST_DIRNAME/../helpers/lab.bash"
# shellcheck source=tests/conf/mpi.bash
source "$BATS_TEST_DIRNAME/../conf/mpi.bash"

# prepare_job [RANKS_A_HOST]   Sets $JOB to an mpirun on a that reaches b by an sshd of the test's own.
prepare_job() {
	local port ranks=${1:-1}
	port=$(free_port b)
	build_ring
	ssh-keygen -q -t ed25519 -N '' -f "$WORK/id"
	on b mkdir -p /run/sshd
	start b sshd /usr/sbin/sshd -D -e -f /dev/null -h "$WORK/id" -p "$port" -o "ListenAddress=$(address b)" \
		-o "AuthorizedKeysFile=$WORK/id.pub" -o StrictModes=no -o KexAlgorithms=curve25519-sha256 -o UsePAM=yes
	wait_for_port b "$port"
	JOB=(timeout 400 mpirun --allow-run-as-root --bind-to none --mca pml ob1 --mca btl "tcp,self" --mca osc ^ucx
		--mca btl_tcp_if_include "$(address a)/24" --mca oob_tcp_if_include "$(address a)/24"
		--mca plm_rsh_args "-F /dev/null -i $WORK/id -p $port -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -q"
		--host "$(address a):$ranks,$(address b):$ranks" -n $((2 * ranks)))
}

# bats test_tags=full
@test "a job runs when one host lacks the library" {
	prepare_job
	local only_on_a
	only_on_a=$(on a mktemp -d)
	on a cp "$BUILD/sdp" "$BUILD/libsdp.so.1" "$only_on_a"
	run -0 on a "$only_on_a/sdp" run --trust hosts -- "${JOB[@]}" "$WORK/ring" 64 1
	on a rm -r "$only_on_a"
	[[ $output == *"cannot be preloaded"* && $output == *0000000000* ]]
}

# bats test_tags=guests
@test "a setuid program ignores the variables, and sdp run warns of it" {
	use_ordinary_user
	local folder
	folder=$(on a sh -ec 'cd "$(mktemp -d)"; mount -t tmpfs -o mode=755 none "$PWD"; cd "$PWD"
		install -m 755 "$0" plain; install -m 4755 "$0" setuid; pwd' "$BUILD/tests/conf_probe")
	run -0 on a "${AS_USER[@]}" env SIMPLE_LIBSDP=1 LIBSDP_LOG_LEVEL=1 "LIBSDP_LOG_DESTINATION=$folder/log" sh -c \
		'"$0/plain" decide 2>/dev/null; "$1" run --trust hosts -- "$0/setuid" decide; ls "$0"' "$folder" "$BUILD/sdp"
	on a umount "$folder"
	[[ ${lines[0]} == sdp* && ${lines[1]} == *"is setuid"* && ${lines[2]} == both*trust=key* ]]
	assert_equal "${lines[*]:3}" "plain setuid"
}

@test "another user's key or log file is refused" {
	run -0 on a sh -ec 'cd "$(mktemp -d)"; "$0/sdp" keygen key; touch log; chown 1234 key log
		LIBSDP_KEY_FILE=key LIBSDP_LOG_DESTINATION=./log "$0/tests/conf_probe" keys 9:hello; [ ! -s log ]; rm -r "$PWD"' "$BUILD"
	[[ $output == *"unsafe key: the key belongs to user 1234"* && $output == *"cannot log to"* ]]
}

# bats test_tags=full
@test "across hosts, each scope moves its own traffic and no other" {
	prepare_job
	assert_scopes_hold "${JOB[@]}"
}

# bats test_tags=full
@test "with an ordinary user's limits, an all-to-all job of 8 ranks a host has 90% of its bytes between hosts on RoCE" {
	# The job begins with small blocks, during which the guests get through 64 handshakes.
	local phases=(1024 50 32768 20) bytes=$((2 * 8 * 8 * (1024 * 50 + 32768 * 20)))
	prepare_job 8
	OMPI_CC=cc MPICH_CC=cc mpicc -O2 "$ROOT/tests/conf/mpi_all_to_all.c" -o "$WORK/all_to_all"
	start_counting
	on a "$BUILD/sdp" run --scope mpi --trust hosts -- "${JOB[@]}" --mca mpi_yield_when_idle 1 \
		--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_alltoall_algorithm 1 \
		prlimit --memlock=8388608 --nofile=1024 setpriv --bounding-set -ipc_lock "$WORK/all_to_all" "${phases[@]}"
	assert_left_tcp $bytes
}

# bats test_tags=full
@test "launch time beside TCP's" {
	prepare_job
	local launcher began
	for launcher in env "$BUILD/sdp" "$BUILD/sdp" env; do
		local words=("$launcher")
		[[ $launcher == env ]] || words+=(run --trust hosts --)
		began=${EPOCHREALTIME/[.,]/}
		run -0 on a "${words[@]}" "${JOB[@]}" hostname
		report "emulated launch by ${launcher##*/}: $(((${EPOCHREALTIME/[.,]/} - began) / 1000)) ms"
		assert_equal "$(sort -u <<<"$output" | wc -l)" 2
	done
}

# bats test_tags=full
@test "a job's summary covers both hosts" {
	prepare_job
	run -0 on a "$BUILD/sdp" run --summary --trust hosts --move-after 0 -- "${JOB[@]}" "$WORK/ring" 4096 1
	grep -E '^sdp: summary of 2 hosts: ' <<<"$output"
	# The ranks' connection has an end on each host, and the daemon runs only on the other.
	grep -E '^  ring: 2 moved to verbs' <<<"$output"
	grep -E '^  (orted|prted): ' <<<"$output"
}
