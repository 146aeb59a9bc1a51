#!/usr/bin/env bats
# shellcheck disable=SC2016,SC2030,SC2031
# shellcheck source=tests/conf/helpers.bash
source "$BATS_TEST_DIRNAME/conf/helpers.bash"

@test "a message is written from its level up, to stderr, with control characters escaped" {
	conf_probe load 8:quiet $'9:a\nb\e[2J\xc2\x9b%s é' >out 2>log
	[[ ! -s out && $(<log) == libsdp\[*\]': conf_probe: a\x0ab\x1b[2J\xc2\x9b%s é' ]]
	LIBSDP_LOG_LEVEL=7 conf_probe load 4:no 7:yes "9:$(printf '%05000d' 0)" 2>log
	assert_equal "$(wc -l <log) $(grep -c yes log)" "2 1"
}

@test "levels 4 and 3 show the rule that matched and those tried" {
	rules 'log min-level 4' 'use tcp client * *:1' 'use both client * *:6379' 'use tcp client * *:*'
	run -0 conf_probe decide
	assert_output_has 'rules.conf:3: matches the client of port 6379: use both'
	[[ $output != *'does not match'* ]]
	LIBSDP_LOG_LEVEL=3 run -0 conf_probe decide
	assert_equal "$(grep -o 'rules.conf:.: does not match' <<<"$output")" 'rules.conf:2: does not match'
}

@test "a log file is appended to, also after a change of folder" {
	export LIBSDP_LOG_DESTINATION=sdp.log
	conf_probe load 9:one chdir 9:two 2>log
	assert_equal "$(awk '{ print $NF }' sdp.log log | xargs) $(stat -c %a sdp.log)" "one two 600"
}

@test "a log file that is a link is left alone, and the line goes to stderr" {
	touch victim
	ln -s victim soft.log
	ln victim hard.log
	for link in soft.log hard.log; do
		LIBSDP_LOG_DESTINATION=$link run -0 conf_probe load 9:one 9:two
		assert_output_has "cannot log to $HOME/$link"
		[[ ${#lines[@]} == 3 && ! -s victim ]]
	done
}

@test "the old file destination is in /var/log for root" {
	rules 'log destination file ../elsewhere/libsdp.log'
	run -0 with_empty /var/log 'conf_probe load 9:hello 2>log; cat /var/log/libsdp.log'
	assert_output_has hello
}

@test "the old file destination is a private folder for others, and no link is followed" {
	rules "log destination file $HOME/sdp"
	as_user_1234 conf_probe load 9:hello
	grep -q hello sdp.1234/log
	assert_equal "$(stat -c %a sdp.1234)" 700
	rm sdp.1234/log
	chmod 777 sdp.1234
	as_user_1234 conf_probe load 9:shared
	mv sdp.1234 victim
	chmod 700 victim
	ln -s victim sdp.1234
	as_user_1234 conf_probe load 9:linked
	assert_equal "$(ls victim)" ""

	local name=sdp-test-$$-$RANDOM
	rules "log destination file $name"
	as_user_1234 conf_probe load 9:hello
	mv "/tmp/$name.1234" moved
	grep -q hello moved/log
}

@test "syslog gets a datagram with the priority" {
	LIBSDP_LOG_DESTINATION=syslog with_empty /dev 'touch /dev/null
		timeout 20 socat -u UNIX-RECVFROM:/dev/log CREATE:received &
		timeout 20 sh -c "until [ -S /dev/log ]; do sleep 0.05; done"
		conf_probe load 9:hello
		wait'
	[[ $(<received) == '<11>libsdp['*']: conf_probe: hello' ]]
}

@test "nothing is logged into a TCP connection on descriptor 2" {
	assert_equal "$(conf_probe load inetd)" 0
}

@test "a closed pipe or a limit on file size does not kill the program" {
	env --default-signal conf_probe load break-stderr 9:lost
	LIBSDP_LOG_DESTINATION=./sdp.log run -0 env --default-signal prlimit --fsize=0 conf_probe load 9:hello
	assert_output_has hello
}
