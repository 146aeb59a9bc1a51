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

# quoted_defaults FILE...   Prints "NAME VALUE" for each default that the files quote, in any of these forms:
#   | `name`, `other` | 1, 2 |    in a table whose columns begin with setting and default
#   `name` (default `1`)          default is `name = 1`          **`name = 1`**          #name = 1;
quoted_defaults() {
	awk -F '|' '
		!/^\|/ { in_table = 0 }
		in_table && $2 ~ /`/ {
			names = split($2, name, ", ")
			values = names > 1 ? split($3, value, ", ") : 1
			for (i = 1; i <= names; i++) print name[i], (values > 1 ? value[i] : $3)
		}
		/^\| setting \| default \|/ { in_table = 1 }' "$@"
	cat "$@" | tr '\n' ' ' | grep -oE '`[a-z_]+` \(default `[^`]+`\)|(default is |\*\*)`[a-z_]+ = [^`]+`' |
		sed -E 's/^(default is |\*\*)//; s/ \(default| =|\)$//g'
	sed -nE 's/^#([a-z_]+) = (.*);$/\1 \2/p' "$@"
}

# Reads those lines. The library's own parser judges them, so 256 KiB and 262144 are the same.
assert_true_defaults() {
	local name value settings=(env LIBSDP_CONFIG_FILE="$ROOT/conf/libsdp.conf")
	"${settings[@]}" "$BUILD/sdp" settings >"$WORK/defaults"
	while read -r name value; do
		grep -qx "# $name is not set" "$WORK/defaults" && [[ $value == *[a-z]\ [a-z]* ]] && continue # said in words
		grep -q "^$name = " "$WORK/defaults" && "${settings[@]}" "LIBSDP_${name^^}=$value" "$BUILD/sdp" settings |
			cmp -s - "$WORK/defaults" || fail "the default of $name is not $value" || return
	done < <(tr -d '`"[]')
}

@test "the defaults that the manual and the example file quote are those of the settings table" {
	# shellcheck disable=SC2046
	(cd "$ROOT" && quoted_defaults $(pages) conf/libsdp.conf) >"$WORK/quoted"
	(($(wc -l <"$WORK/quoted") >= 20))
	assert_true_defaults <"$WORK/quoted"

	for wrong in '| setting | default |\n| `cm_retries`, `spin_us` | 15, 7 |' '`spin_us`\n(default `7`)' \
		'The default is `spin_us = 7`.' '**`spin_us = 7`**' '#spin_us = 7;'; do
		printf '%b\n' "$wrong" >"$WORK/wrong.md"
		run -1 assert_true_defaults < <(quoted_defaults "$WORK/wrong.md")
		assert_equal "$output" "the default of spin_us is not 7"
	done
}

@test "the manual's rules for a tunnel allow a bypass only where they say" {
	manual_blocks docs/security.md conf >"$WORK/rules.conf"
	[[ $("$BUILD/sdp" explain --config "$WORK/rules.conf" client x 10.8.0.1:1) == both*tunnel=bypass ]]
	[[ $("$BUILD/sdp" explain --config "$WORK/rules.conf" client x 10.9.0.1:1) == both*trust=key ]]
}
