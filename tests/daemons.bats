#!/usr/bin/env bats
# Daemons that lock themselves in, from Debian's packages, on one host under the default rules.
# bats file_tags=root
# shellcheck disable=SC2153,SC2154

load helpers/one-host
load helpers/programs

# start_haproxy OPTION...   Before nginx, which serves a /large of 300 MB. Its global section is Debian's, but for the paths.
start_haproxy() {
	start_nginx "$(by_size 1 300000000)" 1
	local backend=$PORT
	PORT=$(free_port)
	mkdir "$WORK/jail"
	printf '%s\n' global "chroot $WORK/jail" 'user haproxy' 'group haproxy' 'nbthread 2' \
		defaults 'mode http' 'timeout connect 30s' 'timeout client 50s' 'timeout server 50s' "$@" \
		'listen web' "bind $HOST:$PORT" "server nginx $HOST:$backend" \
		'listen statistics' "bind $WORK/statistics" 'stats enable' 'stats uri /' >"$WORK/haproxy.cfg"
	start a haproxy "${SDP[@]}" haproxy -W -db -f "$WORK/haproxy.cfg"
	wait_for_port a "$PORT"
	eventually 30 find_jailed_child haproxy
}

# find_jailed_child NAME   Sets $JAILED.
find_jailed_child() {
	JAILED=$(pgrep --oldest --parent "$(pid_of "$1")") && [[ $(readlink "/proc/$JAILED/root") == "$WORK"/* ]]
}

# No thread is outside the root or has more rights than the first, and no descriptor is a folder, a device of RDMA, or a key.
assert_nothing_leads_out() {
	local fd
	assert_equal "$(readlink "/proc/$JAILED"/task/*/{root,cwd} | grep -cv "^$WORK/")" 0
	assert_equal "$(grep -hE '^(Uid|Gid|Groups|Cap|NoNewPrivs)' "/proc/$JAILED"/task/*/status | sort | uniq -d | wc -l)" \
		"$(grep -hE '^(Uid|Gid|Groups|Cap|NoNewPrivs)' "/proc/$JAILED"/task/*/status | sort -u | wc -l)"
	grep -qx libsdp "/proc/$JAILED"/task/*/comm
	for fd in "/proc/$JAILED"/fd/*; do
		[[ ! -d $fd && $(readlink "$fd") != @(/dev/infiniband/*|*key) ]] || fail "it holds $(readlink "$fd")" || return
	done
}

@test "shm: HAProxy moves both sides, and keeps its jail" {
	start_haproxy
	start_counting
	start_wrk "$(by_size 1 3)"
	finish_wrk
	run ! grep "Socket errors" "$WORK/wrk.log"
	assert_left_tcp $((2 * WRK_BYTES))
	grep -qE '^Max processes +0 +0 ' "/proc/$JAILED/limits"
	assert_nothing_leads_out
	run on a "$BUILD/sdp" doctor --pid "$JAILED"
	[[ $output == *'it is in a chroot'* && $output != *'lacks the /proc'* && $output != *'process limit'* ]]
}

# bats test_tags=full
@test "shm: HAProxy splices its responses" {
	start_haproxy 'option splice-response'
	start_counting
	on b "${SDP[@]}" curl -fsS --noproxy '*' "http://$HOST:$PORT/large" -o "$WORK/copy"
	cmp "$WORK/large" "$WORK/copy"
	assert_left_tcp 600000000 75
	on b curl -fsS --noproxy '*' --unix-socket "$WORK/statistics" http://haproxy/ | grep -E 'current pipes = [0-9]+/[1-9]'
}

# bats test_tags=full
@test "shm: rsyncd sends from its chroot, as nobody" {
	choose_endpoint
	mkdir "$WORK/module"
	head -c 400000000 /dev/urandom >"$WORK/module/large"
	chmod -R a+rX "$WORK/module"
	printf '%s\n' "log file = $WORK/transfers.log" '[files]' "path = $WORK/module" 'use chroot = yes' >"$WORK/rsyncd.conf"
	start a rsyncd "${SDP[@]}" rsync --daemon --no-detach --config "$WORK/rsyncd.conf" --address "$HOST" --port "$PORT"
	wait_for_port a "$PORT"
	start_counting
	on b "${SDP[@]}" rsync "rsync://$HOST:$PORT/files/large" "$WORK/copy"
	cmp "$WORK/module/large" "$WORK/copy"
	assert_left_tcp 400000000 75
}

# make_letter FILE BYTES
make_letter() { { printf 'Subject: test\n\n' && head -c "$2" /dev/urandom | base64; } | sed 's/$/\r/' >"$1"; }

# Every letter is put on hold, and there is no program that could deliver one.
# bats test_tags=full
@test "shm: Postfix receives a letter in its chroot" {
	choose_endpoint
	mkdir "$WORK"/{etc,queue}
	install -d -o postfix "$WORK/data"
	printf '%s\n' 'compatibility_level = 3.6' "queue_directory = $WORK/queue" "data_directory = $WORK/data" \
		'myhostname = mail.test' "mynetworks = $HOST" 'inet_protocols = ipv4' 'smtpd_peername_lookup = no' 'alias_maps =' \
		'message_size_limit = 0' 'smtpd_client_restrictions = check_client_access static:HOLD' \
		"import_environment = MAIL_CONFIG LANG=C LD_PRELOAD=$LIBSDP" >"$WORK/etc/main.cf"
	printf '%s\n' "$HOST:$PORT inet n - y - - smtpd" 'cleanup unix n - y - 0 cleanup' 'rewrite unix - - y - - trivial-rewrite' \
		'proxymap unix - - n - - proxymap' >"$WORK/etc/master.cf"
	mkdir "$WORK"/queue/pid
	install -d -o postfix "$WORK"/queue/{private,public,incoming,hold}
	start a postfix "$(postconf -dh daemon_directory)/master" -c "$WORK/etc" -d
	wait_for_port a "$PORT"
	make_letter "$WORK/letter" 45000000
	start_counting
	on b "${SDP[@]}" curl -fsS --noproxy '*' "smtp://$HOST:$PORT/client.test" --mail-from a@mail.test --mail-rcpt b@other.test \
		-T "$WORK/letter"
	assert_left_tcp "$(stat -c %s "$WORK/letter")" 75
	cmp <(postcat -c "$WORK/etc" -b "$WORK"/queue/hold/*) <(tail -n +2 "$WORK/letter" | tr -d '\r')
	find_jailed_child postfix
	assert_nothing_leads_out
}

# dovecot_serves SCHEME   imap-login has the jail. It passes a plain connection on, and relays one under TLS.
dovecot_serves() {
	choose_endpoint
	install -d -o nobody "$WORK"/mail{,/cur}
	make_letter "$WORK/mail/cur/1:2," 120000000
	install -m 755 "$LIBSDP" "$WORK/libsdp.so"
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=mail.test -addext "subjectAltName=IP:$HOST" \
		-keyout "$WORK/tls.key" -out "$WORK/tls.pem" 2>/dev/null
	cat >"$WORK/dovecot.conf" <<-END
		import_environment = \$import_environment LD_PRELOAD=$WORK/libsdp.so LIBSDP_LOG_LEVEL=7
		base_dir = $WORK/run
		state_dir = $WORK/state
		log_path = /dev/stderr
		protocols = imap
		listen = $HOST
		ssl_cert = <$WORK/tls.pem
		ssl_key = <$WORK/tls.key
		mail_location = maildir:$WORK/mail
		passdb {
			driver = static
			args = password=secret
		}
		userdb {
			driver = static
			args = uid=nobody gid=nogroup
		}
		service imap-login {
			inet_listener imap {
				port = $([[ $1 == imap ]] && echo "$PORT" || echo 0)
			}
			inet_listener imaps {
				port = $([[ $1 == imaps ]] && echo "$PORT" || echo 0)
			}
		}
	END
	start a dovecot dovecot -F -c "$WORK/dovecot.conf"
	wait_for_port a "$PORT"
	start_counting
	on b "${SDP[@]}" curl -fsS --noproxy '*' --cacert "$WORK/tls.pem" -u test:secret "$1://$HOST:$PORT/INBOX;UID=1" -o "$WORK/copy"
	cmp "$WORK"/mail/cur/* "$WORK/copy"
	assert_left_tcp "$(stat -c %s "$WORK/copy")" 75
}

# bats test_tags=full
@test "shm: Dovecot serves a letter" { dovecot_serves imap; }

# bats test_tags=full
@test "shm: Dovecot serves a letter under TLS, from its chroot" { dovecot_serves imaps; }
