#!/usr/bin/env bats
# `make install` and the packages.
# shellcheck disable=SC2016
# shellcheck source=tests/conf/helpers.bash
source "$BATS_TEST_DIRNAME/conf/helpers.bash"

make_in_checkout() { env -u MAKEFLAGS -u MAKELEVEL make -s -C "$ROOT" BUILD="$(realpath --relative-base="$ROOT" "$BUILD")" "$@"; }

@test "an installed sdp finds its library, and the header compiles" {
	make_in_checkout install PREFIX="$HOME/prefix"
	prefix/bin/sdp run -- grep -qF "$HOME/prefix/lib/libsdp.so.1" /proc/self/maps
	LD_LIBRARY_PATH=prefix/lib LD_PRELOAD=libsdp.so grep -qF "$HOME/prefix/lib/libsdp.so.1" /proc/self/maps
	cc -fsyntax-only -Iprefix/include -xc - <<-'END'
		#include <sdp_inet.h>
		_Static_assert(AF_INET_SDP == 27 && PF_INET6_SDP == 28 && SDP_ZCOPY_THRESH == 80, "OFED's numbers");
	END
}

@test "the links of the installed manual lead to files" {
	local page target count=0
	make_in_checkout install PREFIX="$HOME/prefix"
	while IFS=: read -r page target; do
		[[ -f ${page%/*}/$target ]] || fail "$page links to $target"
		count=$((count + 1))
	done < <(grep -roP --include='*.md' '\]\(\K[\w./-]+(?=[#)])' prefix/share/doc/libsdp)
	((count > 100))
}

@test "installing keeps /etc/libsdp.conf, and puts nothing else in /etc" {
	make_in_checkout install DESTDIR="$HOME/new root"
	cmp "new root/etc/libsdp.conf" "$ROOT/conf/libsdp.conf"
	echo mine >"new root/etc/libsdp.conf"
	make_in_checkout install DESTDIR="$HOME/new root"
	assert_equal "$(cat "new root"/etc/*)" mine
}

@test "uninstalling leaves no file but a rules file that was edited" {
	make_in_checkout install DESTDIR="$HOME/new root"
	make_in_checkout uninstall DESTDIR="$HOME/new root"
	assert_equal "$(find "new root" ! -type d -o -name '*sdp*')" ""
	make_in_checkout install DESTDIR="$HOME/new root"
	echo '# mine' >>"new root/etc/libsdp.conf"
	make_in_checkout uninstall DESTDIR="$HOME/new root"
	assert_equal "$(find "new root" ! -type d)" "new root/etc/libsdp.conf"
}

@test "the build's plan is the same for the reverse order of its fragments" {
	plan() { make_in_checkout --dry-run --always-make V=1 "$@" all test-programs slurm install | sort; }
	plan >forwards
	grep -q ' -o .*tests/behaviour$' forwards
	diff forwards <(plan FRAGMENTS="$(cd "$ROOT" && printf '%s\n' */*.mk | sort -r | xargs)")
}

@test "the build finds nested sources, prints a line a file, and stops at a warning only in a checkout" {
	mkdir -p sdp_core/a/b/c
	cp "$ROOT/Makefile" .
	echo 'int one(int unused) { return 1; }' >sdp_core/a/b/c/deep.c
	run -0 --separate-stderr env -u MAKEFLAGS -u MAKELEVEL -u WERROR -u BUILD make build/obj/core.a
	assert_equal "$output" $'  CC   build/obj/sdp_core/a/b/c/deep.o\n  AR   build/obj/core.a'
	mkdir .git
	run -2 env -u MAKEFLAGS -u MAKELEVEL -u WERROR -u BUILD make -B V=1 build/obj/core.a
	assert_output_has " -Werror "
	run -0 env -u MAKEFLAGS -u MAKELEVEL -u BUILD make -B WERROR= build/obj/core.a
}

@test "the man pages render cleanly, and name every setting and command" {
	make_in_checkout install PREFIX="$HOME/prefix"
	for page in prefix/share/man/*/*; do
		MANWIDTH=200 man --warnings -l "$page" >"${page##*/}" 2>warnings
		assert_equal "$(<warnings)" ""
	done
	for name in move_after $(sdp settings --names); do
		grep -qw "$name" libsdp.conf.5
	done
	for command in run $(sdp --help | awk '/^  sdp / { print $2 }'); do
		grep -qE "^ +$command( |$)" sdp.1 || fail "sdp.1 lacks $command"
	done
}

completions() {
	bash -c 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _sdp sdp "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}"' \
		"$ROOT/packaging/completion.bash" sdp "$@"
}

@test "bash completes commands, options and values" {
	assert_equal "$(completions c)" "check convert"
	assert_equal "$(completions o)" "off on"
	assert_equal "$(completions off --)" "--all --connection"
	[[ " $(completions reload $$) " == *" $$ "* ]]
	assert_equal "$(completions run --move-a)" "--move-after"
	assert_equal "$(completions run --scope l)" "launch"
	assert_equal "$(completions run -- conf_ran)" "conf_random_rules"
	assert_equal "$(completions explain --p)" "--peer --pid"
	assert_equal "$(completions explain s)" "server"
	assert_equal "$(completions explain client s)" ""
}

# bats test_tags=full
@test "the module file preloads the library until it is unloaded" {
	make_in_checkout install PREFIX="$HOME/prefix"
	run -0 bash -ec 'source /usr/share/modules/init/bash; module use prefix/share/modules/modulefiles
		module load libsdp; printenv LD_PRELOAD; module unload libsdp; echo "${LD_PRELOAD:-none}"'
	assert_equal "${lines[*]}" "$HOME/prefix/lib/libsdp.so.1 none"
}

# bats test_tags=full
@test "the rpms work unpacked, and keep the rules file" {
	"$ROOT/packaging/build-package" rpm 1.2.3 . >log
	rpm -qp --queryformat '[%{FILENAMES} %{FILEFLAGS:fflags}\n]' libsdp-1.2.3-*.rpm | grep -qx '/etc/libsdp.conf cn'
	rpm -qlp libsdp-slurm-1.2.3-*.rpm | grep -q spank_sdp.so
	rpm2cpio libsdp-1.2.3-*.rpm | cpio -id
	usr/bin/sdp run -- grep -q "$HOME/usr/lib.*/libsdp.so.1" /proc/self/maps
}
