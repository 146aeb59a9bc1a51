# The first release, which later ones promise to stay compatible with. Load it after one-host, lab or conf/helpers.
RELEASE_COMMIT=91c1138
RELEASE=$BUILD/release-$RELEASE_COMMIT

# Once for each build folder.
build_release() {
	[[ ! -e $RELEASE/built ]] || return 0
	git -C "$ROOT" cat-file -e "$RELEASE_COMMIT" || fail "this test needs the git history: git fetch --unshallow" || return
	mkdir -p "$RELEASE"
	git -C "$ROOT" archive "$RELEASE_COMMIT" | tar -x -C "$RELEASE"
	env -u MAKEFLAGS make -s -j2 -C "$RELEASE" BUILD=build CFLAGS=-O1 WARNINGS= && touch "$RELEASE/built"
}

# copy_with_release receiver|sender [NAME=VALUE...]   That end runs the release. Needs helpers/copy.
# The copy may move or stay, as the versions of the two libraries decide, but it must go where the logs say.
copy_with_release() {
	local receiver=("${SDP[@]}" LIBSDP_MOVE_AFTER=0 "${@:2}") sender=("${SDP[@]}" LIBSDP_MOVE_AFTER=0 "${@:2}")
	local -n old_end=$1
	old_end+=("LD_PRELOAD=$RELEASE/build/libsdp.so")
	start_receiver "${receiver[@]}"
	start_sender "${sender[@]}"
	eventually 30 grep -qE 'moved to|stays on TCP' "$WORK/sender.log" "$WORK/receiver.log"
	watch_copy
	if has_moved sender 1; then copy_goes_by_roce; else copy_goes_by_tcp; fi
	finish_copy
	assert_equal "$(moves_of sender)" "$(moves_of receiver)"
	run -1 grep -E 'reset|cannot be preloaded' "$WORK/sender.log" "$WORK/receiver.log"
}
