# For the tests of rules, logs, keys and the sdp command. Each test runs in an empty folder, which is also $HOME.
# shellcheck disable=SC2034,SC2154 # the tests use these; bats sets $output
# shellcheck source=tests/helpers/common.bash
source "${BASH_SOURCE[0]%/*}/../helpers/common.bash"

FIXTURES=$ROOT/tests/conf
PATH=$BUILD:$BUILD/tests:$PATH

setup() {
	export HOME=$BATS_TEST_TMPDIR/home
	mkdir "$HOME" && cd "$HOME" || return
	echo 'rules = ( { use = "both"; } );' >../default.conf
	export LIBSDP_CONFIG_FILE=$BATS_TEST_TMPDIR/default.conf
}

# rules LINE...   Makes these the rules in force, as $HOME/rules.conf.
rules() {
	printf '%s\n' "$@" >rules.conf
	export LIBSDP_CONFIG_FILE=rules.conf
}

assert_output_has() { [[ $output == *"$1"* ]] || fail "the output lacks: $1"; }

# assert_use USE EXPLAIN-ARGUMENTS...
assert_use() {
	local answer
	answer=$(sdp explain "${@:2}")
	[[ ${answer%% *} == "$1" ]] || fail "${*:2}: got '$answer', expected $1"
}

# refused TEXT MESSAGE   The text, with printf's escapes, is a broken file, and `sdp check` says this of it.
refused() {
	printf '%b' "$1" >f
	run -1 timeout 20 sdp check f
	assert_output_has "$2"
}

# with_empty FOLDER SCRIPT   Runs the script as a make-believe root, for whom that folder is empty and writable.
# shellcheck disable=SC2016
with_empty() { unshare --map-root-user --mount bash -ec 'mount -t tmpfs none "$0"; eval "$1"' "$@"; }

as_user_1234() { unshare --map-user=1234 --map-group=1234 "$@"; }
