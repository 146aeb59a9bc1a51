#!/usr/bin/env bats
# Runs the commands in README.md and docs/. A page is one bash session, in a network namespace with only loopback and in a
# folder that mirrors the checkout, with build/ in PATH. The fence says what happens to a block:
#
#   sh              must succeed
#   console         the lines after "$ " must succeed, and print the other lines
#   console varies  the same, but for numbers and blanks
#   sh slow         as sh, but only in test-full, and in the checkout itself, which the guests can see
#   sh NAME         needs more than this file has; another test must fetch it with `manual_blocks PAGE 'sh NAME'`
#   sh example      names machines that no test has, so only its syntax is checked
#   conf            the page's first one is saved as rules.conf
# shellcheck disable=SC2016
load helpers/one-host
load helpers/manual

pages() { (cd "$ROOT" && shopt -s nullglob && printf '%s\n' README.m[d] docs/*.md); }

# `make` only shows its plan for the targets that would run this very test or change the host. Each has a test of its own.
PRELUDE='
set -e
trap "kill \$(jobs -p) 2>/dev/null || true" EXIT
make() {
	case " $* " in
	*" test "* | *" test-full "* | *" bench "* | *" demo "* | *" deps "* | *" lint "* | *" install"* | *" deb "* | *" rpm "*)
		set -- --dry-run "$@" ;;
	esac
	env -u MAKEFLAGS make -s -C "$ROOT" "$@"
}
sudo() { [[ $1 == make ]] && "$@"; }
steady() { sed -E "s/[0-9][0-9.]*[kMGT]?/N/g; s/ +/ /g; s/ $//" "$1"; }
'

# script_of PAGE KINDS
script_of() {
	echo "$PRELUDE"
	awk -v kinds="^\`\`\`($2)\$" '
		/^```/ && kind ~ /console/ {
			filter = kind ~ /varies/ ? "steady" : "cat"
			printf "} >printed%d 2>&1\n", NR
			printf "cat >shown <<\"END OF OUTPUT\"\n%sEND OF OUTPUT\ndiff <(%s shown) <(%s printed%d)\n", shown, filter, filter, NR
		}
		/^```/ { kind = $0 ~ kinds ? $0 : ""; shown = ""; if (kind ~ /console/) print "{"; next }
		kind ~ /console/ && !sub(/^\$ /, "") { shown = shown $0 "\n"; next }
		kind' "$ROOT/$1"
}

# run_page PAGE KINDS [FOLDER]
run_page() {
	local folder
	folder=$(mktemp -d "$WORK/page.XXXXXX")
	ln -s "$BUILD" "$folder/build"
	ln -s "$ROOT"/{bench,conf,docs,scripts,tests} "$folder"
	manual_blocks "$1" conf 1 >"$folder/rules.conf" || true
	script_of "$1" "$2" >"$folder/script"
	on a env -C "${3:-$folder}" "ROOT=$ROOT" "HOME=$folder" "XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}" "PATH=$BUILD:$PATH" \
		"LAB_STATE=$folder/lab" LAB_LIFETIME=600 bash "$folder/script" &>"$WORK/page.log" ||
		fail "$1 failed: $(cat "$folder"/printed*)"
}

@test "the manual's commands succeed, and print what it shows" {
	for page in $(pages); do run_page "$page" 'sh|console|console varies'; done
}

# bats test_tags=full
@test "the manual's slow commands succeed" {
	for page in $(pages); do run_page "$page" 'sh slow' "$ROOT"; done
}

@test "no block of commands escapes the tests" {
	local page fence
	while IFS=: read -r page fence; do
		case ${fence#'```'} in
		sh | 'sh slow' | console | 'console varies') ;;
		'sh example') manual_blocks "$page" 'sh example' | bash -n ;;
		*) grep -rqF "manual_blocks $page '${fence#'```'}'" "$ROOT/tests" || fail "no test runs $fence of $page" ;;
		esac
	done < <(cd "$ROOT" && pages | xargs grep -HE '^ *```(sh|bash|shell|console)' | sort -u)
}

@test "a page whose command fails, or prints something else, does not pass" {
	mkdir "$WORK/checkout"
	printf '```sh\nfalse\ntrue\n```\n' >"$WORK/checkout/fails.md"
	printf '```console varies\n$ echo 12 moved\n3 stayed\n```\n' >"$WORK/checkout/differs.md"
	printf '```console varies\n$ echo 12 moved\n3  moved\n```\n' >"$WORK/checkout/holds.md"
	ROOT=$WORK/checkout run -1 run_page fails.md sh
	ROOT=$WORK/checkout run -1 run_page differs.md 'console varies'
	ROOT=$WORK/checkout run -0 run_page holds.md 'console varies'
}

@test "the manual's devices list is valid" {
	manual_blocks docs/rules.md conf 2 >"$WORK/rules.conf"
	assert_equal "$(LIBSDP_CONFIG_FILE=$WORK/rules.conf "$BUILD/tests/conf_probe" tuning)" "mtu=2048 inline_size=128"
}
