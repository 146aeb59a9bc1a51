# Runs the behaviour and streams programs from bats. Load one-host or lab first. Run alone, a program prints its options.
# shellcheck disable=SC2154 # $SDP and $FAST_PATH come from those

MOVE_AFTER=(LIBSDP_MOVE_AFTER=0)

# Sets $WRAPPER: the words that run a command `plain` or under the `library`, with any $SETTINGS.
# Connections move at once, unless the test has called use_default_move_after.
choose_wrapper() {
	WRAPPER=(env)
	[[ $1 == plain ]] || WRAPPER=("${SDP[@]}" LIBSDP_LOG_LEVEL=9 "${MOVE_AFTER[@]}" "${SETTINGS[@]}")
}

use_default_move_after() { MOVE_AFTER=(); }

# on_one_side plain|library PROGRAM ARGUMENT...   Both ends on side a.
on_one_side() {
	local path=shm
	[[ $1 == library ]] || path=tcp
	choose_wrapper "$1"
	on a "${WRAPPER[@]}" "$BUILD/tests/$2" run --quiet --path "$path" "${@:3}"
}

# on_two_sides NEAR FAR PROGRAM ARGUMENT...   Each end is plain or library. The far one listens on $FAR_ADDRESS, if set.
on_two_sides() {
	local path=$FAST_PATH far=${FAR_ADDRESS:-$(address b)} program=$BUILD/tests/$3
	[[ $1 == library && $2 == library ]] || path=tcp
	choose_wrapper "$2"
	rm -f "$WORK/far.log"
	start b far "${WRAPPER[@]}" "$program" serve "$far"
	eventually 60 grep -qsx '[0-9]\+' "$WORK/far.log"
	choose_wrapper "$1"
	on a "${WRAPPER[@]}" "$program" run --quiet --path "$path" --peer "$far" \
		--port "$(grep -m 1 -x '[0-9]\+' "$WORK/far.log")" "${@:4}"
	wait_for_exit far
}
