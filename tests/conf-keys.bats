#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2030,SC2031
# shellcheck source=tests/conf/helpers.bash
source "$BATS_TEST_DIRNAME/conf/helpers.bash"

@test "keygen makes a private key once, and each key is new" {
	assert_equal "$(sdp keygen)" "created $HOME/.config/libsdp/key"
	cp .config/libsdp/key first
	grep -qxE '[0-9a-f]{64}' first
	assert_equal "$(stat -c %a .config/libsdp .config/libsdp/key | xargs)" "700 600"
	assert_equal "$(sdp keygen)" "kept the key in $HOME/.config/libsdp/key"
	cmp first .config/libsdp/key
	sdp keygen second
	run -1 cmp first second
	run -1 sdp keygen first/key
	assert_output_has "cannot create first/key: Not a directory"
}

has_size() { [[ -e $1 && $(wc -c <"$1") == "$2" ]]; }

@test "of ranks that race, one creates the key and all read that one" {
	local ranks gate
	ranks=$(by_size 100 1000)
	exec {gate}>gate
	flock "$gate"
	seq "$ranks" | xargs -P 0 -I{} sh -c 'echo >>ready; flock -s gate true; sdp keygen keys/key && cat keys/key' >>out 3>&- &
	eventually 120 has_size ready "$ranks"
	flock -u "$gate"
	wait $!
	assert_equal "$(grep -c ^created out) $(grep -cxFf keys/key out) $(ls keys)" "1 $ranks key"
}

@test "the key is the named one, else the system's, else the personal one" {
	run -0 with_empty /etc 'conf_probe keys
		sdp keygen >log; conf_probe keys
		sdp keygen /etc/libsdp.key >log; chmod 644 /etc/libsdp.key; conf_probe keys
		LIBSDP_KEY_FILE=absent conf_probe keys
		chmod 664 /etc/libsdp.key; conf_probe keys'
	[[ ${lines[0]} == "missing $HOME/.config/libsdp/key: "*'sdp keygen'* ]]
	[[ ${lines[1]} == "loaded "*" $HOME/.config/libsdp/key" ]]
	[[ ${lines[2]} == "loaded "*" /etc/libsdp.key" ]]
	[[ ${lines[3]} == "missing absent: "* ]]
	[[ ${lines[4]} == "unsafe /etc/libsdp.key: others can write"* ]]
}

@test "a key that others can write or read is refused with the remedy" {
	export LIBSDP_KEY_FILE=key
	sdp keygen
	for case in '620 chmod go-w' '602 chmod go-w' '640 chmod 600' '604 chmod 600'; do
		chmod "${case%% *}" key
		[[ $(as_user_1234 conf_probe keys) == "unsafe key: "*"${case#* }"* ]]
	done
	run -1 sdp keygen
	chmod 640 key
	[[ $(unshare --map-root-user conf_probe keys) == loaded* ]]
}

@test "a key file holds one or two keys, however it was saved" {
	export LIBSDP_KEY_FILE=key
	umask 077
	printf '\xef\xbb\xbf# new\r\nAB%060d01\r\n\r\n cd%060d02' 0 0 >key
	assert_equal "$(conf_probe keys)" "loaded ab..01 cd..02 key"
	printf '\n%064d\n' 0 >>key
	[[ $(conf_probe keys) == "invalid key:5: more than 2 keys"* ]]
	echo secret >key
	assert_equal "$(conf_probe keys)" 'invalid key:1: a key is 64 hexadecimal digits; `sdp keygen` makes one'
	: >key
	[[ $(conf_probe keys) == "invalid key: the file holds no key"* ]]
}
