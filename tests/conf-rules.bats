#!/usr/bin/env bats
# Rules files in both grammars, and the variables.
# shellcheck disable=SC2016,SC2030,SC2031
# shellcheck source=tests/conf/helpers.bash
source "$BATS_TEST_DIRNAME/conf/helpers.bash"

assert_decides_as_the_cluster() {
	export LIBSDP_CONFIG_FILE=$1
	assert_use tcp server sshd 10.20.0.1:22
	assert_use sdp server /opt/bin/blobstore 10.20.3.4:7000
	assert_use tcp server blobSTORE 10.20.3.4:7000
	assert_use sdp client blobstore '[::ffff:10.20.3.4]:7009'
	assert_use tcp client blobstore 10.20.3.4:7010
	assert_use tcp client blobstore 10.21.0.0:7000
	assert_use sdp client curl 2001:db8:0:a::5:443
	assert_use tcp client curl 2001:db8:0:b::5:443
	assert_use both server server '[::1]:80'
	assert_use both client curl 198.51.100.7:65535
	assert_use tcp server curl 198.51.100.7:65535
}

@test "both grammars decide alike, however the file was saved" {
	for grammar in old new; do
		for saving in '' 's/$/\r/' '1s/^/\xef\xbb\xbf/' '1d; 2s/^/\xef\xbb\xbf/' 's/ /\t/g' 's/ /\xc2\xa0/g' \
			's/^/  /; s/$/ /' 's/\b(use|sdp|tcp|both|client|listen|log|rules|role|hosts|db8|min-level)\b/\U&/g'; do
			sed -E "$saving" "$FIXTURES/$grammar.conf" >saved.conf
			assert_decides_as_the_cluster saved.conf
		done
		head -c -1 "$FIXTURES/$grammar.conf" >saved.conf
		assert_decides_as_the_cluster saved.conf
		tr '\n' '\r' <"$FIXTURES/$grammar.conf" >saved.conf
		assert_decides_as_the_cluster saved.conf
	done
}

@test "explain names the line of the first rule that matches" {
	sed 's/$/\r/' "$FIXTURES/old.conf" >old.conf
	run -0 sdp explain --config old.conf client store 10.20.0.1:7000
	assert_equal "$output" "sdp old.conf:6 transports=shm,verbs move_after=0 trust=key"
	rules 'move_after = 5; transports = ["verbs"];' 'rules = (' \
		'{ use = "both"; ports = 1; move_after = 9; transports = ["smc", "shm"]; },' '{ use = "both"; }, );'
	assert_equal "$(sdp explain client x 10.0.0.1:1)" "both rules.conf:3 transports=smc,shm move_after=9 trust=key"
	assert_equal "$(sdp explain client x 10.0.0.1:2)" "both rules.conf:4 transports=verbs move_after=5 trust=key"
}

@test "host and peer narrow a rule" {
	rules 'rules = ( { use = "sdp"; host = "node[0-9]"; peer = "10.1.0.0/16"; } );'
	assert_use sdp --host node3.example --peer 10.1.2.3 server x 10.9.9.9:80
	assert_use sdp --host node3 client x 10.1.2.3:80
	assert_use tcp --host login --peer 10.1.2.3 server x 10.9.9.9:80
	assert_use tcp --host node3 --peer 10.2.2.3 server x 10.1.9.9:80
	assert_use tcp --host node3 server x 10.1.9.9:80
	rules "rules = ( { use = \"sdp\"; host = \"$(uname -n)\"; } );"
	[[ $(conf_probe decide) == sdp* ]]
}

@test "a rule takes lists of ports, programs, hosts and users, and a netmask" {
	export LIBSDP_CONFIG_FILE=$FIXTURES/lists.conf
	assert_equal "$(sdp check 2>&1)" "$LIBSDP_CONFIG_FILE: valid, 4 rules"
	for port in 80 443; do assert_use sdp server x "10.20.255.1:$port"; done
	assert_use tcp server x 10.20.0.1:81
	assert_use tcp server x 10.21.0.1:443
	for port in 80 8000 8100; do assert_use both --host node1 client x "10.0.0.1:$port"; done
	for port in 81 7999 8101; do assert_use tcp --host db2 client x "10.0.0.1:$port"; done
	assert_use tcp --host node2 client x 10.0.0.1:80
	for port in 22 7009; do assert_use both client x "[2001:db8:ffff::1]:$port"; done
	assert_use tcp client x '[2001:db9::1]:22'
	for user in root 0 1234; do assert_use tcp --user "$user" server sshd 10.20.0.1:80; done
	assert_use sdp --user 1235 server sshd 10.20.0.1:80
}

@test "the library knows a user by /etc/passwd or by number, and an unknown name matches nobody" {
	rules 'rules = ( { use = "tcp"; user = "absent"; }, { use = "sdp"; user = "redis"; }, { use = "both"; user = 0; } );'
	run -0 with_empty /etc 'printf "redis2:x:0:0\nredis:x:1234:1::/:\n" >/etc/passwd
		conf_probe decide
		unshare --map-user=1234 conf_probe decide
		unshare --map-user=1235 conf_probe decide
		sdp check
		rm /etc/passwd; mkfifo /etc/passwd
		timeout 20 conf_probe decide'
	assert_equal "$(grep line= <<<"$output" | cut -d' ' -f1 | xargs)" "both sdp tcp both"
	assert_output_has 'rules.conf:1: warning: user "absent" matches nobody'
}

@test "random rules decide alike in an old file, its conversion, a new file and a plain search" {
	conf_random_rules "$BUILD/sdp" . "$(by_size 150 3000)"
}

@test "convert keeps the log settings, drops no key, and refuses a new-style file" {
	rules 'log destination file libsdp.log min-level 9' 'log min-level 7' 'use both listen * *:*'
	sdp convert rules.conf >converted.conf
	assert_equal "$(LIBSDP_CONFIG_FILE=converted.conf sdp settings)" "$(sdp settings)"
	grep -qx 'log_level = 7;' converted.conf
	run -1 sdp convert converted.conf
	assert_output_has "in the new format already"
}

@test "a file may name any of the old library's log levels, also those that log nothing here" {
	for level in {1..9}; do
		rules "log min-level $level" 'use both client * *:*'
		assert_equal "$(conf_probe decide 2>/dev/null)" "both line=2 move_after=32 trust=key shm verbs"
	done
}

@test "check reports every error with its line" {
	printf '%s\n' 'ring_size = 300000;' 'cm = ["cma", "xyz"];' 'colour = 1;' 'rules = (' '{ use = "fast"; },' \
		'{ ports = "80"; },' '{ use = "tcp"; port = 80; },' '{ use = "tcp"; address = "10.0.0.0/33"; } );' >f
	run -1 sdp check f
	assert_equal "${#lines[@]}" 7
	assert_output_has 'f:1: ring_size must be a power of two'
	assert_output_has 'f:2: cm must be cma, scm or ucm, not "xyz"'
	assert_output_has 'f:3: unknown setting "colour"'
	assert_output_has 'f:5: use must be tcp, both or sdp'
	assert_output_has 'f:6: the rule lacks use'
	assert_output_has 'f:7: unknown field "port"'
	assert_output_has 'f:8: the prefix after / must be a whole number from 0 to 32'
}

@test "mistakes in a new-style file are named" {
	refused '\ntrust = hosts;' 'f:2: syntax error at `trust = hosts;`'
	refused 'trust = "key";\nuse both client * *:*' 'an old-style line cannot stand in a new-style file'
	refused 'log_level =\ntrust = "key";' 'f:2: syntax error at `trust = "key";`; the = before this line may lack its value'
	refused 'trust = “key”;' 'f:1: a character that is not ASCII'
	refused 'trust = "key;\nspin_us = 1;' 'f:1: a string lacks its closing quote'
	refused 'spin_us = 1;\n/* rules' 'f:2: a comment lacks its closing'
	refused '\nrules = (\n{ use = "tcp"; }' 'f:2: a bracket that opens here is never closed'
	refused 'move_after = 4294967297;' 'f:1: the number is too large'
	refused 'move_after = -1;' 'move_after must be a whole number'
	refused 'move_after = 1.5;' 'move_after cannot be a fraction'
	refused 'spin_us = 1;\nSPIN_US = 2;' 'f:2: SPIN_US is set twice'
	refused 'transports = [];' 'transports is empty'
	refused 'log_destination = "sylog";' 'must be stderr, syslog or a path'
	refused 'use = "both";' 'use belongs in a rule'
	refused 'rules = { use = "both"; };' 'rules must be a list of groups'
	refused 'rules = ( { use = "both"; role = ["client", "server"]; } );' 'role takes one value'
	refused 'rules = ( { use = "both"; ports = []; } );' 'ports is empty'
	refused 'rules = ( { use = "both"; ports = [80, 65536]; } );' 'the highest port is 65535'
	refused 'rules = ( { use = "both"; ports = "80,,443"; } );' 'ports and ranges between commas'
	refused 'rules = ( { use = "both"; program = ["a", ""]; } );' 'program is empty'
	refused 'rules = ( { use = "both"; ports = [80, 443); } );' 'syntax error at `rules = ( { use = "both"; ports = [80, 443)'
	refused 'rules = ( { use = "both"; user = "a,b"; } );' 'user must be a name, a number, or a list'
	refused 'rules = ( { use = "both"; user = "4294967295"; } );' 'user must be a name, a number, or a list'
	for mask in 0.0.255.255 255.0.255.0 255.255 ffff::; do
		refused "rules = ( { use = \"both\"; peer = \"10.0.0.0/$mask\"; } );" 'the netmask after / must be ones and then zeros'
	done
	refused 'ring_size = 1M;' 'f:1: only a plain number can stand without quotes: write "1M"'
	refused 'ring_size = 1 MiB # big\n\nspin_us = 1;' 'f:1: only a plain number can stand without quotes: write "1 MiB"'
	refused 'rules = (\n{ use = "both"; ports = [80, 8000-8100]; } );' 'f:2: only a plain number can stand without quotes: write "8000-8100"'
	refused 'rules = ( { address = 10.1.0.0/16; } );' 'write "10.1.0.0/16"'
	refused 'key_file = "=1M"; spin_us = 1 // us\ntrust = hosts;' 'f:2: syntax error'
	refused '@include "."' 'f:1: @include is not supported'
	refused '\xff\xfeu\0s\0e\0' 'saved as UTF-16'
	refused 'use tcp client * *:*\n\0' 'holds a zero byte'
}

@test "mistakes in an old-style file are named" {
	refused '# Java\nbind 10.0.0.0/8 *' 'f:2: "bind" belongs in a file for Java'
	refused 'connect ::1 1024-*' 'f:1: "connect" belongs in a file for Java'
	refused 'use both server * :' 'were its stars lost?'
	refused 'use both server *:*' 'too few words'
	refused 'use both server * 10.0.0.1' 'has no port'
	refused 'use both server * fe80::/64' 'has no port'
	refused 'use both server * db.example:80' 'must be * or a numeric IPv4 or IPv6 address'
	refused 'use both server * *:65536' 'the highest port is 65535'
	refused 'use both server * *:9-1' 'runs backwards'
	refused 'use both server * *:80 443' 'ports and ranges between commas'
	refused 'use both peer * *:*' 'role must be client or server'
	refused 'uze both server * *:*' 'f:1: a line must begin with use, log or #'
	refused 'log destination file' 'needs a name'
	refused 'log min-level 9\ntrust = "key";' 'f:2: a new-style setting in an old-style file'
	refused 'use \033[2J client * *:*' '"\x1b[2J"'
}

@test "files past the limits are refused" {
	refused "rules = $(printf '(%.0s' {1..5000})" 'nest deeper than the limit of 16'
	refused "$(seq -f 'name%g = 1;' 5000)" 'f:257: more than the limit of 256 names'
	refused "$(seq -f 'use tcp client * *:%g' 50001)" 'f:50001: more than the limit of 50000 rules'
	truncate -s 100G huge
	for file in huge /dev/zero; do
		run -1 timeout 20 sdp check "$file"
		assert_output_has "$file: the file is larger than the limit of 4 MiB"
	done
}

@test "the last of 10,000 rules is found" {
	{ seq -f 'use tcp client * 127.0.0.1:%g' 10000 19998 && echo 'use sdp client * 127.0.0.1:6379'; } >old.conf
	sdp convert old.conf >new.conf 2>warnings
	[[ $(LIBSDP_CONFIG_FILE=old.conf conf_probe decide) == "sdp line=10000 "* ]]
	[[ $(LIBSDP_CONFIG_FILE=new.conf conf_probe decide) == "sdp line=10001 "* ]]
}

@test "check warns of valid files that may surprise" {
	rules 'use both server * *:*' 'use tcp server sshd *:22' 'use tcp client /bin/sh *:*'
	run -0 sdp check rules.conf
	assert_output_has 'rules.conf:2: warning: this rule is never reached'
	assert_output_has 'rules.conf:3: warning: this rule never matches'
	assert_output_has 'warning: no catch-all: a client'
	[[ $output != *'no catch-all: a server'* ]]
	for hopeless in '{ use = "tcp"; program = "sshd"; }' '{ use = "tcp"; }, { use = "both"; }' '{ use = "sdp"; program = "/a"; }'; do
		rules "rules = ( $hopeless );"
		run -0 sdp check
		assert_output_has 'rules.conf: warning: nothing can move'
	done
	rules 'rules = ( { use = "tcp"; user = 0; }, { use = "both"; program = "a,b"; } );'
	run -0 sdp check
	[[ ${#lines[@]} == 2 && $output == *'a comma in program or host is part of the name'* ]]
	assert_use both --user 1 client a,b 10.0.0.1:1
	rules '# nothing'
	run -0 sdp check rules.conf
	assert_output_has 'there is no rule, so everything stays on TCP'
	assert_use tcp client x 10.0.0.1:1
}

@test "a broken, missing or odd file gives one line and TCP" {
	printf 'use sdp client * *:*\nnonsense\nmore nonsense\n' >broken
	mkfifo fifo
	for case in 'broken:2: a line must' 'missing: cannot open: No such file' 'fifo: not a regular' '.: not a regular'; do
		LIBSDP_CONFIG_FILE=${case%%:*} timeout 20 conf_probe decide decide >out 2>log
		assert_equal "$(cut -d' ' -f1 out | xargs)" "tcp tcp"
		assert_equal "$(wc -l <log)" 1
		grep -F "$case" log | grep -q 'stays on TCP'
	done
}

@test "check and convert wait for a shell's pipe, but not for a FIFO" {
	mkfifo fifo
	for command in check convert; do
		run -1 timeout 20 sdp "$command" fifo
		assert_output_has 'fifo: not a regular file'
		sdp "$command" <(sleep 0.1 && cat "$FIXTURES/old.conf")
	done
}

@test "variables override the file, and a bad one is named" {
	rules 'move_after = 5; spin_us = 7; rules = ( { use = "both"; } );'
	LIBSDP_MOVE_AFTER=6 LIBSDP_SPIN_US='' LIBSDP_TRANSPORTS='Verbs, smc' LIBSDP_RING_SIZE=1M LIBSDP_DENY_IO_URING=1 \
		run -0 sdp settings
	for setting in 'move_after = 6;' 'spin_us = 7;' '["verbs", "smc"]' 'ring_size = 1048576;' 'uring = true;'; do
		assert_output_has "$setting"
	done
	LIBSDP_MOVE_AFTER=soon run -0 conf_probe decide
	assert_output_has 'LIBSDP_MOVE_AFTER: move_after must be a whole number from 0 to 2147483647, not "soon"'
	[[ ${lines[1]} == tcp* ]]
	LIBSDP_MOVEAFTER=1 run -0 sdp check
	assert_output_has 'LIBSDP_MOVEAFTER: warning: no such setting'
	LIBSDP_KEY_FILE=$(printf '%020000d' 0) run -1 sdp check
	assert_output_has 'variables are too long'
}

@test "without a named file, /etc/libsdp.conf or else the default applies" {
	unset LIBSDP_CONFIG_FILE
	run -0 with_empty /etc 'conf_probe decide; echo "use sdp client * *:*" >/etc/libsdp.conf; conf_probe decide'
	assert_equal "${lines[0]}" "both line=0 move_after=32 trust=key shm verbs"
	assert_equal "${lines[1]}" "sdp line=1 move_after=0 trust=key shm verbs"
}

@test "the shipped file says both, shows the true defaults, and its examples are valid" {
	assert_use both --config "$ROOT/conf/libsdp.conf" server x '[::1]:1'
	sed -E 's/^#([a-z])/\1/; s/^  # \{/{/' "$ROOT/conf/libsdp.conf" >uncommented.conf
	assert_equal "$(LIBSDP_CONFIG_FILE=uncommented.conf sdp settings)" "$(sdp settings)"
	assert_equal "$(sdp check uncommented.conf)" "uncommented.conf: valid, 5 rules"
}

@test "the old variables mean sdp everywhere, and the file is not read" {
	export LIBSDP_CONFIG_FILE=missing
	assert_equal "$(SIMPLE_LIBSDP='' conf_probe decide 2>&1)" "sdp line=0 move_after=0 trust=key shm verbs"
	assert_equal "$(ALWAYS_USE_SDP=0 LIBSDP_TRUST=hosts conf_probe decide)" "sdp line=0 move_after=0 trust=hosts shm verbs"
}

@test "family 27 is sdp whatever the rules say, and needs the key unless told otherwise" {
	rules 'rules = ( { use = "tcp"; } );'
	assert_equal "$(conf_probe family)" "sdp line=0 move_after=0 trust=key shm verbs"
	rules 'trust = "hosts";'
	assert_equal "$(conf_probe family)" "sdp line=0 move_after=0 trust=hosts shm verbs"
	rules 'trust = "hosts"; broken'
	assert_equal "$(conf_probe family 2>log)" "sdp line=0 move_after=0 trust=key shm verbs"
}

@test "where /proc/net/sdp exists, the old ways put kernel-sdp first" {
	echo 'use both client * *:*' >old.conf
	run -0 with_empty /proc 'mkdir /proc/net; touch /proc/net/sdp
		conf_probe decide family
		LIBSDP_CONFIG_FILE=old.conf conf_probe decide family
		SIMPLE_LIBSDP=1 conf_probe decide
		SIMPLE_LIBSDP=1 LIBSDP_TRANSPORTS=verbs conf_probe decide family'
	assert_equal "$(cut -d' ' -f5- <<<"$output" | uniq -c | xargs)" "1 shm verbs 4 kernel-sdp shm verbs 2 verbs"
}

@test "the first entry of devices that fits gives the tuning" {
	rules 'devices = ( { vendor = 0x2c9; part = 1; mtu = 512; }, { vendor = 0x2c9; mtu = 1024; }, { mtu = 256; } );'
	assert_equal "$(conf_probe tuning)" "mtu=1024 inline_size=-1"
}

@test "a program's own malloc, clashing names, new title and racing threads do no harm" {
	rules 'rules = ( { use = "sdp"; program = "conf_probe*"; } );'
	for probe in conf_probe conf_probe_awkward; do
		assert_equal "$($probe retitle race | uniq -c | xargs)" "16 sdp line=1 move_after=0 trust=key shm verbs"
	done
}

@test "libconfig is loaded only for a new-style file" {
	run -0 readelf -d "$LIBSDP"
	[[ $output != *libconfig* ]]
	LD_DEBUG=files run -0 conf_probe decide
	assert_output_has libconfig.so
	LD_DEBUG=files LIBSDP_CONFIG_FILE=$FIXTURES/old.conf run -0 conf_probe decide
	[[ $output != *libconfig.so* ]]
}

@test "the parsers survive fuzzing" {
	for grammar in old new lists; do
		mkdir "$grammar"
		cp "$FIXTURES/$grammar.conf" "$grammar"
		conf_fuzz -max_total_time="$(by_size 2 30)" -max_len=2048 -timeout=20 -verbosity=0 "$grammar"
	done
}
