#!/usr/bin/env bats
# The ways round the wrappers: libc's other names, the dynamic loader, and other preloaded libraries.
# shellcheck disable=SC2034 # suite.bash reads SETTINGS

load helpers/one-host
load support/suite

# Prints the address and name of each function that a new program can link to.
public_functions() {
	nm -D --defined-only --with-symbol-versions "$1" |
		awk '$2 ~ /[TW]/ && $3 !~ /PRIVATE/ && ($3 !~ /@/ || sub(/@@.*/, "", $3)) { print $1, $3 }'
}

@test "libc: every reviewed call is wrapped, under each of its names" {
	local libc
	libc=$(ldd "$LIBSDP" | awk '$1 == "libc.so.6" { print $3 }')
	public_functions "$libc" >"$WORK/libc"
	public_functions "$LIBSDP" | cut -d ' ' -f 2 | sort >"$WORK/ours"
	grep -v '^#' "$ROOT/tests/behaviour/libc-calls.txt" | xargs -n 1 | cat - "$WORK/ours" >"$WORK/reviewed"
	awk 'NR == FNR { reviewed[$1]; next }
		{ address[$2] = $1; if ($2 in reviewed) wanted[$1] }
		END { for (name in address) if (address[name] in wanted) print name }' "$WORK/reviewed" "$WORK/libc" |
		sort >"$WORK/wanted"
	grep -qx __write "$WORK/wanted"
	assert_equal "$(comm -23 "$WORK/wanted" "$WORK/ours")" ""
}

@test "libc: code that binds past the wrappers gives the reason libc-bypass" {
	SETTINGS=(LIBSDP_LOG_LEVEL=7)
	run -0 on_one_side library behaviour --role client deep_binding_after_the_move
	[[ $output == *"returned to TCP (libc-bypass)"* ]]
	run -0 on_one_side library behaviour --role client new_namespace_before_the_first_socket
	[[ $output == *"stays on TCP (libc-bypass)"* ]]
}

@test "libc: an interposer that takes its calls from libc's handle works on either side of the library" {
	local interposer=$BUILD/tests/interposer.so
	SETTINGS=("LD_PRELOAD=$interposer $LIBSDP")
	on_one_side library behaviour --role client bound_by_handle recv_is_restarted
	SETTINGS=("LD_PRELOAD=$LIBSDP $interposer" LIBSDP_LOG_LEVEL=7)
	on_one_side library behaviour --role client recv_is_restarted
	run -0 on_one_side library behaviour --role client calls_of_libcs_handle_are_exact
	[[ $output == *"returned to TCP (libc-bypass)"* ]]
}

@test "libc: an interposer of dlopen alone gets the next dlopen" {
	SETTINGS=("LD_PRELOAD=$LIBSDP $BUILD/tests/verbs_strict_hook.so")
	on_one_side library behaviour --role client bound_by_handle
}

@test "libc: connections move with AddressSanitizer's runtime listed first" {
	SETTINGS=("LD_PRELOAD=$(gcc -print-file-name=libasan.so) $LIBSDP" ASAN_OPTIONS=detect_leaks=0)
	on_one_side library behaviour --role client bound_by_handle recv_is_restarted
}

@test "libc: waits time out under a preloaded clock that stands still" {
	SETTINGS=("LD_PRELOAD=$LIBSDP $BUILD/tests/frozen_clock.so")
	on_one_side library behaviour --role client --patience 3 timeouts_need_no_clock_of_the_programs
}
