#!/usr/bin/env bats
# CPython's own network tests, with every connection moving at once. The same tests without the library are the oracle.

load helpers/one-host

# The cases and the modules that failed.
failures() { grep -Eo '^(FAIL|ERROR): .*|\] test_[a-z0-9_.]+ (failed|crashed|timed out)' "$WORK/$1.log" | sort -u; }

passes_as_on_tcp() {
	local python=(env -C "$WORK" TMPDIR="$WORK" /usr/bin/python3 -B -m test -j 3 -W --timeout 400) family name
	# These families are not TCP, and not all of them stay within the namespace.
	for family in VSOCK CAN ISOTP J1939 RDS TIPC QIPCRTR Bluetooth LinuxKernelCrypto; do
		python+=(--ignore "*$family*")
	done
	start a plain "${python[@]}" "$@"
	start a moved "${SDP[@]}" LIBSDP_MOVE_AFTER=0 "LIBSDP_LOG_DESTINATION=$WORK/library.log" "${python[@]}" "$@"
	for name in plain moved; do
		wait_for_exit "$name" 550
		assert_logged "$name" "Tests result: "
	done
	assert_logged plain " OK."
	assert_equal "$(comm -13 <(failures plain) <(failures moved))" ""
	report "$(moves_of library) connection ends moved; $(failures plain | grep -c '^[FE]') cases fail without the library"
	has_moved library 10
}

@test "CPython: the tests of HTTP and FTP" { passes_as_on_tcp test_httplib test_ftplib; }

# bats test_tags=full
@test "CPython: the tests of sockets, waiting, TLS and the other protocols" {
	passes_as_on_tcp test_{asyncio,socket,ssl,socketserver,select,selectors,poll,epoll,asyncore,asynchat} \
		test_{httpservers,urllib2_localnet,xmlrpc,wsgiref,imaplib,poplib,smtplib,telnetlib}
}
