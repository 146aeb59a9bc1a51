# The one-host parts that start a real server.
# shellcheck disable=SC2154,SC2034 # bench/run and sampling.bash share their variables with this file

# Of the server, and of its client.
workers=1
# Tells apart the rows of one sampler under other conditions.
condition=''

# load COMMAND...   Runs a server's own benchmark client, which prints into $output.
load() {
	local before after
	start_counting
	before=$("$MEASURE" cpu-time)
	output=$(on b timeout 300 "${client[@]}" "$@")
	after=$("$MEASURE" cpu-time)
	result[cpu_seconds]=$(calculate "${after#* } - ${before#* }")
}

# figure PATTERN   The number that the pattern's group matches in $output.
figure() { if [[ $output =~ $1 ]]; then echo "${BASH_REMATCH[1]}"; else fail "no figure in: $output"; fi; }

# load_left_tcp REQUESTS BYTES   BYTES is less than any request and its reply take, so the share errs downwards.
load_left_tcp() { [[ -z $moves ]] || left_tcp "($1 * $2)" "$(tcp_bytes_counted)"; }

start_redis() {
	start a server "${server[@]}" redis-server --bind 127.0.0.1 --port "$port" --save '' --dir "$WORK" "$@"
	wait_for_port a "$port"
}

redis() {
	local count=$((seconds * 150000)) where=(-h 127.0.0.1 -p "$port") rate
	[[ $peer == tcp || $peer == unix ]] || count=$((count * 10))
	if [[ $peer == unix ]]; then
		start_redis --unixsocket "$WORK/socket"
		eventually 10 test -S "$WORK/socket"
		where=(-s "$WORK/socket")
	else
		start_redis
	fi
	load redis-benchmark "${where[@]}" -t get -c 50 -n "$count" --csv
	load_left_tcp "$count" 40
	rate=$(figure '"GET","([0-9.]+)"')
	record "Redis GET, 50 clients$condition" k/s "$rate / 1000"
	record_cpu "Redis GET, 50 clients$condition" "$count"
}

part_redis() { compare 'libsdp tcp unix ceiling' redis; }

# No connection moves, so this is what the library costs those that do not.
redis_reconnecting() {
	start_redis
	load redis-benchmark -h 127.0.0.1 -p "$port" -t get -k 0 -n $((seconds * 10000)) --csv 2>/dev/null
	record 'Redis GET, a connection for each, on one core' k/s "$(figure '"GET","([0-9.]+)"') / 1000"
	record_cpu 'Redis GET, a connection for each, on one core' $((seconds * 10000))
}

redis_fork() {
	start_redis --enable-debug-command local --dbfilename "$port.rdb"
	assert_equal "$(on b redis-cli -p "$port" debug populate 1000000 key 1000)" OK
	measure redis-fork -n 1000
	record 'BGSAVE fork, 1 GB and 1,000 clients' ms "${result[fork_ms]}"
	[[ -z $moves ]] || record 'connections returned by BGSAVE' '' "${result[used_tcp]}"
}

part_fork() { compare 'libsdp tcp' redis_fork; }

# PostgreSQL refuses root, and its ordinary user may be unable to read the checkout.
prepare_postgres() {
	use_ordinary_user
	install -m 755 "$LIBSDP" "$WORK/preload.so"
	LIBSDP=$WORK/preload.so
	PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH
	"${AS_USER[@]}" initdb --no-sync --auth=trust --username=bench "$WORK/data" >/dev/null
}

# Sets $where, for its clients.
start_postgres() {
	where=(-h 127.0.0.1 -p "$port" -U bench)
	[[ $peer != unix ]] || where[1]=$WORK
	start a server "${AS_USER[@]}" "${server[@]}" postgres -D "$WORK/data" -h 127.0.0.1 -p "$port" -k "$WORK"
	eventually 30 on b pg_isready --quiet "${where[@]}" -d postgres
	[[ -e $WORK/filled ]] || on b pgbench "${where[@]}" --initialize --quiet postgres 2>"$WORK/filled"
}

postgres() {
	local count rate
	start_postgres
	load pgbench "${where[@]}" --select-only --no-vacuum -c "$workers" -j "$workers" -T "$seconds" postgres
	count=$(figure 'actually processed: ([0-9]+)')
	rate=$(figure 'tps = ([0-9.]+)')
	load_left_tcp "$count" 120
	record "PostgreSQL, pgbench -S$condition" k/s "$rate / 1000"
	record_cpu "PostgreSQL, pgbench -S$condition" "$count"
}

part_postgres() {
	prepare_postgres
	compare 'libsdp tcp unix' postgres
}

# start_nginx_with HTTP_SETTINGS SERVER_SETTINGS
start_nginx_with() {
	cat >"$WORK/nginx.conf" <<-END
		daemon off;
		pid nginx.pid;
		worker_processes $workers;
		events {}
		http {
			$1
			client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
			uwsgi_temp_path temp; scgi_temp_path temp;
			server {
				listen "unix:$WORK/socket";
				listen 127.0.0.1:$port reuseport;
				$2
			}
		}
	END
	rm -f "$WORK/socket"
	start a server "${server[@]}" nginx -e stderr -p "$WORK" -c nginx.conf
	wait_for_port a "$port"
}

start_nginx() { start_nginx_with 'access_log off; keepalive_requests 1000000000;' 'return 200 "hello\n";'; }

# load_with_wrk ROW CONNECTIONS PATH BYTES
load_with_wrk() {
	local count
	load wrk -t "$workers" -c "$2" -d "$seconds" "http://127.0.0.1:$port/$3"
	[[ $output != *'Socket errors'* && $output != *Non-2xx* ]] || fail "$output"
	count=$(figure '([0-9]+) requests in')
	load_left_tcp "$count" "$4"
	record "$1" k/s "$(figure 'Requests/sec: *([0-9.]+)') / 1000"
	record_cpu "$1" "$count"
}

nginx_wrk() {
	start_nginx
	load_with_wrk "nginx, wrk$condition" 48 '' 180
}

# wrk cannot use a Unix socket.
nginx_requests() {
	start_nginx
	measure requests -n 48 -q $'GET / HTTP/1.1\r\nHost: bench\r\n\r\n' -r $'hello\n'
	record 'nginx, our client' k/s "${result[rate]} / 1000"
	record_cpu 'nginx, our client' "${result[requests]}"
}

part_nginx() {
	compare 'libsdp tcp' nginx_wrk
	compare 'libsdp tcp unix' nginx_requests
}

memcached() {
	local where=(-l 127.0.0.1 -p "$port")
	[[ $peer != unix ]] || where=(-s "$WORK/socket")
	rm -f "$WORK/socket"
	start a server "${server[@]}" memcached -u "$(id -un)" -t "$workers" "${where[@]}"
	if [[ $peer == unix ]]; then eventually 10 test -S "$WORK/socket"; else wait_for_port a "$port"; fi
	collect "$MEASURE" requests -a "$target" -t 0 -q $'set key 0 0 5\r\nhello\r\n' -r $'STORED\r\n'
	measure requests -j "$workers" -n $((48 / workers)) -q $'get key\r\n' -r $'hello\r\nEND\r\n'
	record "memcached get$condition" k/s "${result[rate]} / 1000"
	record_cpu "memcached get$condition" "${result[requests]}"
}

part_memcached() { compare 'libsdp tcp unix' memcached; }

oversubscribe() {
	server_cpus=$server_cpu,$client_cpu client_cpus=$server_cpu,$client_cpu
	workers=4 condition=", 8 busy on 2 cores$condition"
}

part_oversubscribed() {
	oversubscribe
	prepare_postgres
	compare 'libsdp tcp unix' postgres
	compare 'libsdp tcp' nginx_wrk
	compare 'libsdp tcp unix' memcached
}
