#!/usr/bin/env bats
# CPython's own network tests, with every connection moving at once. The same tests without the library are the oracle.

load helpers/one-host

# The cases and the modules that failed.
failures() { grep -Eo '^(FAIL|ERROR): .*|\] test_[a-z0-9_.]+ (failed|crashed|timed out)' "$WORK/$1.log" | sort -u; }

# start_plain COMMAND...   In a network namespace of its own, so that each run has its own counters.
start_plain() {
	local IN_NAMESPACE=(unshare --net) without_privilege=()
	((UID == 0)) || IN_NAMESPACE+=(--map-current-user --keep-caps) without_privilege=(setpriv --ambient-caps -all)
	# shellcheck disable=SC2016
	start a plain sh -c 'ip link set lo up && "$@"; cat /proc/net/dev /proc/net/snmp >"$0"' "$WORK/plain.counters" \
		"${without_privilege[@]}" "$@"
}

plain_bytes() { awk '$1 == "lo:" { print $3, $2 }' "$WORK/plain.counters" | tcp_payload_of_packets; }

plain_connections() { awk '$1 == "Tcp:" { passive_opens = $7 } END { print passive_opens }' "$WORK/plain.counters"; }

passes_as_on_tcp() {
	local python=(env -C "$WORK" TMPDIR="$WORK" /usr/bin/python3 -B -m test -j 3 -W --timeout 400) family name
	# These families are not TCP, and not all of them stay within the namespace.
	for family in VSOCK CAN ISOTP J1939 RDS TIPC QIPCRTR Bluetooth LinuxKernelCrypto; do
		python+=(--ignore "*$family*")
	done
	start_plain "${python[@]}" "$@"
	start_counting
	start a moved "${SDP[@]}" LIBSDP_MOVE_AFTER=0 "LIBSDP_LOG_DESTINATION=$WORK/library.log" "${python[@]}" "$@"
	for name in plain moved; do
		wait_for_exit "$name" 550
		assert_logged "$name" "Tests result: "
	done
	assert_logged plain " OK."
	assert_equal "$(comm -13 <(failures plain) <(failures moved))" ""
	report "$(moves_of library) ends of $(plain_connections) connections moved;" \
		"$(failures plain | grep -c '^[FE]') cases fail without the library"
	# A few transfers hold most of the bytes, so the connections count too. Many end before they can move.
	assert_left_tcp "$(plain_bytes)" 75
	has_moved library $(($(plain_connections) / 2))
}

@test "CPython: the tests of HTTP and FTP" { passes_as_on_tcp test_httplib test_ftplib; }

# bats test_tags=full
@test "CPython: the tests of sockets, waiting, TLS and the other protocols" {
	passes_as_on_tcp test_{asyncio,socket,ssl,socketserver,select,selectors,poll,epoll,asyncore,asynchat} \
		test_{httpservers,urllib2_localnet,xmlrpc,wsgiref,imaplib,poplib,smtplib,telnetlib}
}
