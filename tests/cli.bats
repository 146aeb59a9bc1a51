#!/usr/bin/env bats
# The sdp command's arguments, and `sdp run`.
# shellcheck disable=SC2016,SC2030,SC2031
# shellcheck source=tests/conf/helpers.bash
source "$BATS_TEST_DIRNAME/conf/helpers.bash"

@test "help lists every setting, and each command has its own" {
	[[ $(sdp --version) =~ ^sdp\ [0-9]+\.[0-9]+\.[0-9]+$ ]]
	run -0 sdp --help
	for name in move_after $(sdp settings --names); do
		assert_output_has "  $name = "
	done
	for command in run top selftest check explain convert keygen settings; do
		[[ $(sdp "$command" --help) == "Usage: sdp $command "* ]]
	done
}

@test "bad arguments give status 2 and the cause" {
	while IFS='|' read -r arguments cause; do
		read -ra words <<<"$arguments"
		run -2 sdp "${words[@]}"
		assert_output_has "$cause"
	done <<-'END'
		|a command is missing
		frob|unknown command "frob"
		check a b|too many arguments
		convert|too few arguments
		check --fast|unknown or ambiguous option --fast
		explain --config|--config needs a value
		explain client x|expected a role, a program and ADDRESS:PORT
		explain both x 10.0.0.1:1|role must be client or server
		explain client x 10.0.0.1|has no port
		explain client x 10.0.0.0/8:1|not a subnet or a range
		explain client x 10.0.0.1:1,2|not a subnet or a range
		explain client x 10.0.0.1:*|not a subnet or a range
		explain --user no-such-user client x 10.0.0.1:1|is no user's name or number
		explain --pid 1 client x 10.0.0.1:1|with --pid, expected a role and ADDRESS:PORT
		run|the command to run is missing
		run --scope some -- true|scope must be all, launch or mpi
		run --move-after -3 -- true|move_after must be a whole number
		run --summary true -- echo hi|"true" is no option's value
		run --deny-io-uring ture -- echo hi|"ture" is no option's value
		run --transports shm true --summary -- echo hi|"true" is no option's value
		run --deny-io-uring true|the command to run is missing
		run --key-file -- true|--key-file needs a value
		run --rdma-ports --summary -- true|--rdma-ports needs a value
		explain --host --peer client x 10.0.0.1:1|--host needs a value
		doctor --pid 1 --pid 2|choose one process
		top --interval 0|is not a whole number of seconds
		top all|is not a process id
		stat --watch 2000000000|for an interval, write --watch=2000000000
	END
}

@test "run takes every setting's value after a blank or an equals sign, and never runs it" {
	local name value variable
	while read -r name value; do
		variable=LIBSDP_${name^^}
		assert_equal "$(sdp run "--${name//_/-}" "$value" -- printenv "$variable")" "$value"
		assert_equal "$(sdp run "--${name//_/-}=$value" printenv "$variable")" "$value"
	done < <(sdp --help | awk '$2 == "=" && $3 != "(not" { print $1, $3 }')
	assert_equal "$(sdp run --deny-io-uring true -- echo hi)" hi
	assert_equal "$(sdp run --deny-io-uring off --move-after 1 printenv LIBSDP_DENY_IO_URING)" off
	assert_equal "$(sdp run --deny-io-uring -- echo true -- x)" "true -- x"
	assert_equal "$(sdp run echo --summary -- x)" "--summary -- x"
}

@test "output that cannot be written is a failure" {
	run -1 bash -c 'sdp convert "$0" >/dev/full' "$FIXTURES/old.conf"
	assert_output_has "No space left"
}

@test "run loads the library beside any other, and only once" {
	sdp run -- grep -qF "$BUILD/libsdp.so.1" /proc/self/maps
	assert_equal "$(LD_PRELOAD=libm.so.6 sdp run sdp run printenv LD_PRELOAD)" "libm.so.6:$BUILD/libsdp.so.1"
}

@test "run passes on arguments, the exit status and signals" {
	assert_equal "$(sdp run -- printf '[%s]' 'a b' '' '$(x)' --help)" '[a b][][$(x)][--help]'
	run -42 sdp run -- sh -c 'exit 42'
	run -127 sdp run -- ./absent
	run -126 sdp run -- "$HOME"
	sdp run -- bash -c 'trap "exit 7" TERM; touch ready; while sleep 0.05; do :; done' 3>&- &
	eventually 20 test -e ready
	kill $!
	wait $! || status=$?
	assert_equal "$status" 7
}

@test "run's rules file and settings hold in another folder" {
	echo 'rules = ( { use = "both"; } );' >'my rules'
	SIMPLE_LIBSDP=1 run -0 sdp run --config 'my rules' --move-after 3 --transports=shm -- env -C / conf_probe decide
	assert_equal "$output" "both line=1 move_after=3 trust=key shm"
	assert_equal "$(sdp run --deny-io-uring printenv LIBSDP_DENY_IO_URING)" true
	run -125 sdp run --config absent -- touch ran
	assert_output_has "absent: cannot open"
	[[ ! -e ran ]]
}

@test "run creates a key only where one can be of use, and runs without one" {
	local device='mount -t tmpfs none /etc; mkdir -p /sys/class/infiniband/mlx5_0'
	assert_equal "$(with_empty /sys/class 'sdp run -- true; sdp run --key-file absent -- true' 2>&1)" ""
	echo 'use tcp client * *:*' >tcp.conf
	with_empty /sys/class "$device"'
		sdp run --trust hosts -- true
		sdp run --transports shm -- true
		sdp run --config tcp.conf -- true'
	[[ ! -e .config ]]
	[[ $(with_empty /sys/class "$device; sdp run -- conf_probe keys") == loaded* ]]
	run -0 with_empty /sys/class "$device; sdp run --key-file absent -- echo ran"
	[[ $output == *"between hosts will stay on TCP"*ran ]]

	ln -s /bin/true sbatch
	ln -s /bin/true mpirun
	echo 'transports = "shm"; rules = ( { use = "both"; transports = "verbs"; } );' >verbs.conf
	for launcher in ./sbatch 'nice ./mpirun'; do
		rm .config/libsdp/key
		with_empty /sys/class "mount -t tmpfs none /etc; sdp run --config verbs.conf -- $launcher"
		[[ -s .config/libsdp/key ]]
	done
}

@test "in place of Hydra's remote shell, sdp runs the one that Hydra chose, with the library before the proxy" {
	local proxy='"/a b/hydra_pmi_proxy" --control-port a:1 --launcher' kind program
	printf '#!/bin/sh\nexec "$HYDRA_LAUNCHER_EXEC" -x node "\\"/a b/hydra_pmi_proxy\\"" --control-port a:1 --launcher $1\n' >mpiexec.hydra
	printf '#!/bin/sh\necho "${0##*/} $*"\n' | tee ssh srun >own
	chmod +x mpiexec.hydra ssh srun own
	ln -s mpiexec.hydra mpiexec
	while read -r kind program variable; do
		run -0 env -u LIBSDP_CONFIG_FILE "PATH=$HOME:$PATH" "$variable" sdp run --trust hosts -- nice mpiexec "$kind"
		assert_equal "$output" "$program -x node env LD_PRELOAD=$BUILD/libsdp.so.1 LIBSDP_TRUST=hosts $proxy $kind"
	done <<-END
		ssh ssh A=1
		slurm srun A=1
		ssh own HYDRA_LAUNCHER_EXEC=own
	END
	run -1 sdp run -- printenv HYDRA_LAUNCHER_EXEC

	export SDP_HYDRA_LAUNCHER_EXEC=./own
	assert_equal "$(sdp node other_proxy hydra_pmi_proxy --usize 1)" "own node other_proxy hydra_pmi_proxy --usize 1"
	assert_use both client hydra_pmi_proxy 10.0.0.1:1
	run -2 sdp misspelt
}

@test "run warns of a static program, and not of one that is setuid to the caller" {
	run -0 sdp run -- conf_static
	assert_output_has "conf_static is statically linked"
	assert_equal "$(sdp run -- true 2>&1)" ""
	install -m 4755 /bin/true setuid
	assert_equal "$(sdp run -- ./setuid 2>&1)" ""
}

@test "run says so when it has no library that it can preload" {
	mkdir 'a b'
	cp "$BUILD/sdp" 'a b'
	run -125 'a b/sdp' run -- true
	assert_output_has "cannot find libsdp.so.1"
	cp "$BUILD/libsdp.so.1" 'a b'
	run -125 'a b/sdp' run -- true
	assert_output_has "a path with a blank or a colon"
}

@test "scope tells the launcher from the ranks, and launch connections move at once" {
	for launcher in mpirun orted prterun prted mpiexec.hydra hydra_pmi_proxy; do
		[[ $(sdp explain client "$launcher" 10.0.0.1:1) == both*' move_after=0 '* ]]
		LIBSDP_SCOPE=launch assert_use both client "$launcher" 10.0.0.1:1
		LIBSDP_SCOPE=mpi assert_use tcp client "$launcher" 10.0.0.1:1
	done
	LIBSDP_SCOPE=launch assert_use tcp client solver 10.0.0.1:1
	[[ $(LIBSDP_SCOPE=mpi sdp explain client solver 10.0.0.1:1) == both*' move_after=32 '* ]]
}
