# Scenarios with real servers, the same on one host and in the lab. The server runs on a and its clients on b.
# shellcheck disable=SC2154 # bats sets output

choose_endpoint() {
	HOST=$(address a)
	PORT=$(free_port)
}

# Redis

redis() { on a redis-cli -h "$HOST" -p "$PORT" "$@" | tr -d '\r'; }

redis_bytes() { redis info stats | awk -F: '/^total_net_(in|out)put_bytes/ { sum += $2 } END { printf "%.0f\n", sum }'; }

redis_bytes_reach() { (($(redis_bytes) >= $1)); }

redis_says() { [[ $(redis info "$1") == *"$2"* ]]; }

# start_redis SIDE NAME PORT OPTION...
start_redis() {
	start "$1" "$2" "${SDP[@]}" redis-server --bind "$(address "$1")" --port "$3" --protected-mode no \
		--save '' --dir "$WORK" --dbfilename "$2.rdb" --repl-diskless-sync-delay 0 "${@:4}"
	wait_for_port "$1" "$3"
}

# Four clients write, and a fifth checks that its counter's every value comes back once and in order.
start_redis_under_load() {
	choose_endpoint
	start_redis a redis "$PORT"
	start b load "${SDP[@]}" redis-benchmark -h "$HOST" -p "$PORT" -c 4 -n 1000000000 -r 500 -d 2000 -t set --csv
	# shellcheck disable=SC2016
	start b counter sh -c '"$@" | awk "\$1 != NR { bad++ } END { print (NR > 100 && !bad) ? \"in order\" : \"wrong\" }"' \
		sh "${SDP[@]}" redis-cli -h "$HOST" -p "$PORT" -r -1 incr counter
	wait_for_moves load 4
	wait_for_moves counter 1
	start_counting
	REDIS_BYTES_BEFORE=$(redis_bytes)
}

# finish_redis BYTES   Lets the load reach that many bytes.
finish_redis() {
	eventually 120 redis_bytes_reach $((REDIS_BYTES_BEFORE + $1))
	assert_left_tcp $(($(redis_bytes) - REDIS_BYTES_BEFORE))
	redis shutdown nosave
	wait_for_exit counter
	assert_logged counter "in order"
}

# redis_serves BYTES
redis_serves() {
	start_redis_under_load
	finish_redis "$1"
}

# redis_saves_and_replicates BYTES
redis_saves_and_replicates() {
	local replica_port
	start_redis_under_load
	redis bgsave
	eventually 60 assert_logged redis "Background saving terminated with success" 2>/dev/null
	redis-check-rdb "$WORK/redis.rdb"
	# redis-benchmark has closed the connection on which it read the server's settings.
	assert_equal "$(cat "$WORK/load.log" "$WORK/counter.log" | grep "returned to TCP" | grep -vF '(closed)')" ""

	replica_port=$(free_port b)
	start_redis b replica "$replica_port" --replicaof "$HOST" "$PORT"
	eventually 60 redis_says replication state=online
	eventually 120 redis_bytes_reach $(($(redis_bytes) + $1))
	assert_left_tcp $(($(redis_bytes) - REDIS_BYTES_BEFORE))

	redis client pause 100000 write
	eventually 60 redis_replica_agrees "$replica_port"
}

redis_replica_agrees() {
	local digest=(eval_ro "local keys = redis.call('keys', '*'); table.sort(keys)
		return redis.sha1hex(table.concat(keys) .. table.concat(redis.call('mget', unpack(keys))))" 0) original
	original=$(redis "${digest[@]}")
	[[ $original =~ ^[0-9a-f]{40}$ && $original == "$(on b redis-cli -h "$(address b)" -p "$1" "${digest[@]}")" ]]
}

# nginx

# start_nginx BYTES [WORKERS]   A daemon, by default with two workers, serving /small and a /large of that size.
start_nginx() {
	local name
	choose_endpoint
	head -c 16384 /dev/urandom >"$WORK/small"
	head -c "$1" /dev/urandom >"$WORK/large"
	chmod 644 "$WORK"/{small,large}
	{
		echo "worker_processes ${2:-2}; pid nginx.pid; error_log stderr notice; events {} http {"
		for name in client_body proxy fastcgi uwsgi scgi; do echo "${name}_temp_path temporary;"; done
		echo "map \$arg_rate \$rate { '' 0; default \$arg_rate; } limit_rate \$rate;"
		echo "access_log off; sendfile on; keepalive_requests 1000000000; server { listen $HOST:$PORT; root .; } }"
	} >"$WORK/nginx.conf"
	start a nginx "${SDP[@]}" /usr/sbin/nginx -e stderr -p "$WORK" -c "$WORK/nginx.conf"
	eventually 30 test -s "$WORK/nginx.pid"
	# The daemon leads a process group of its own.
	cp "$WORK/nginx.pid" "$WORK/nginx.a.started"
}

# nginx_serves_curl BYTES [RATE]   A curl for each download, and nginx sets the pace. One curl reads 10 MB at a stretch,
# while its other download waits, and then sleeps to keep a rate: a second of either rightly returns a connection to TCP.
nginx_serves_curl() {
	local copy
	start_nginx "$1"
	start_counting
	for copy in 1 2; do
		start b "curl$copy" "${SDP[@]}" curl -fsS --noproxy '*' "http://$HOST:$PORT/large?rate=${2:-0}" -o "$WORK/copy$copy"
	done
	for copy in 1 2; do
		wait_for_exit "curl$copy" 150
		cmp "$WORK/large" "$WORK/copy$copy"
	done
	assert_left_tcp $((2 * $1))
}

# start_wrk SECONDS
start_wrk() {
	start b wrk "${SDP[@]}" wrk -t 1 -c 4 -d "$1" --timeout 30 -s "$FIXTURES/check_bodies.lua" \
		"http://$HOST:$PORT/small" -- "$WORK/small"
}

finish_wrk() {
	wait_for_exit wrk
	assert_logged wrk "every body was right"
	WRK_BYTES=$(sed -n 's/^bytes received: //p' "$WORK/wrk.log")
}

nginx_serves_wrk() {
	start_nginx 1
	start_counting
	start_wrk "$1"
	finish_wrk
	run ! grep "Socket errors" "$WORK/wrk.log"
	assert_left_tcp "$WRK_BYTES"
}

nginx_has_started_workers() { (($(grep -c "start worker process [0-9]" "$WORK/nginx.log") >= $1)); }

# nginx_reloads_and_upgrades BYTES SECONDS   Under wrk, while one download lasts that long in a worker of the first set.
# nginx sets its pace, as in nginx_serves_curl.
nginx_reloads_and_upgrades() {
	local old_master
	start_nginx "$1"
	old_master=$(pid_of nginx)
	start_counting
	start b download "${SDP[@]}" curl -fsS --noproxy '*' "http://$HOST:$PORT/large?rate=$(($1 / $2))" -o "$WORK/copy"
	start_wrk 600
	wait_for_moves download 1
	wait_for_moves wrk 4

	on a kill -HUP "$old_master"
	eventually 30 nginx_has_started_workers 4
	wait_for_moves wrk 8
	on a kill -USR2 "$old_master"
	eventually 30 nginx_has_started_workers 6
	on a kill -QUIT "$old_master"
	wait_for_moves wrk 12

	wait_for_exit download $((60 + $2))
	cmp "$WORK/large" "$WORK/copy"
	eventually 30 has_exited nginx
	on b kill -INT "$(pid_of wrk)"
	finish_wrk
	run ! grep "exited on signal" "$WORK/nginx.log"
	assert_left_tcp $(($1 + WRK_BYTES))
}

# PostgreSQL

# start_postgres SCALE
start_postgres() {
	local programs=(/usr/lib/postgresql/*/bin)
	POSTGRES=${programs[-1]}
	choose_endpoint
	use_ordinary_user
	DATABASE="host=$HOST port=$PORT user=test dbname=postgres sslmode=disable gssencmode=disable"
	# shellcheck disable=SC2016
	start a postgres "${AS_USER[@]}" sh -c '
		data=$(mktemp -d)
		trap "rm -rf $data" EXIT
		trap : TERM
		"$0/initdb" --no-sync --no-locale -A trust -U test "$data" &&
			printf "host %s all samenet trust\n" all replication >>"$data/pg_hba.conf" && "$@" -D "$data"
	' "$POSTGRES" "${SDP[@]}" "$POSTGRES/postgres" -h "$HOST" -p "$PORT" -k '' -F
	eventually 180 assert_logged postgres "ready to accept connections" 2>/dev/null
	on b "$POSTGRES/pgbench" -q -i -I dtGp -s "$1" "$DATABASE"
}

# pgbench_is_right TRANSACTIONS   A run without the library tells how many bytes there are.
pgbench_is_right() {
	local bench=("$POSTGRES/pgbench" -n -c 2 -t "$1" -b select-only@9 -b tpcb-like@1 --random-seed 1 "$DATABASE") bytes
	start_counting
	on b "${bench[@]}"
	bytes=$(tcp_bytes_counted)
	start_counting
	run -0 on b "${SDP[@]}" "${bench[@]}"
	[[ $output == *"actually processed: $((2 * $1))/$((2 * $1))"* ]]
	assert_left_tcp "$bytes"
	run -0 on b "$POSTGRES/psql" -XAt "$DATABASE" -c \
		"select (select sum(abalance) from pgbench_accounts) = (select sum(delta) from pgbench_history)"
	assert_equal "$output" t
}

dump_is_right() {
	on b "$POSTGRES/pg_dump" -f "$WORK/plain.sql" "$DATABASE"
	start_counting
	on b "${SDP[@]}" "$POSTGRES/pg_dump" -f "$WORK/moved.sql" "$DATABASE"
	# Each dump has a random key of its own.
	cmp <(grep -v '^\\.*restrict ' "$WORK/plain.sql") <(grep -v '^\\.*restrict ' "$WORK/moved.sql")
	assert_left_tcp "$(stat -c %s "$WORK/moved.sql")"
}
