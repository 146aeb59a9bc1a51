# gRPC and MariaDB, the same on one host and in the lab. Load programs first. The server runs on a and its clients on b.
# shellcheck disable=SC2154 # bats sets output

# grpc_echoes CALLS
grpc_echoes() {
	local program=(/usr/bin/python3 "$FIXTURES/grpc_echo.py")
	choose_endpoint
	start a grpc "${SDP[@]}" "${program[@]}" server "$HOST:$PORT"
	wait_for_port a "$PORT"
	start_counting
	run -0 --separate-stderr on b "${SDP[@]}" "${program[@]}" client "$HOST:$PORT" "$1" 40000
	assert_left_tcp "${output% *}"
}

# Starts with an empty folder, and fills the table shop.items.
start_mariadb() {
	choose_endpoint
	MARIADB=(mariadb --no-defaults --batch --skip-column-names -h "$HOST" -P "$PORT")
	# shellcheck disable=SC2016
	start a mariadb sh -c '
		data=$(mktemp -d)
		trap "rm -rf $data" EXIT
		trap : TERM
		"$@" --user="$(id -un)" --datadir="$data" --socket="$data/socket"
	' sh "${SDP[@]}" /usr/sbin/mariadbd --no-defaults --bind-address="$HOST" --port="$PORT" --pid-file="$WORK/mariadb.pid" \
		--skip-grant-tables --skip-name-resolve --innodb-log-file-size=8M
	eventually 180 assert_logged mariadb "ready for connections" 2>/dev/null
	on b "${MARIADB[@]}" -e "create database shop; use shop; create table items (id int primary key, text text);
		insert into items select seq, repeat(md5(seq), 20) from seq_1_to_1000"
}

mariadb_has_a_ring() { on a ls -l "/proc/$(<"$WORK/mariadb.pid")/fd" | grep -F '[io_uring]'; }

# mariadb_is_right QUERIES   Point selects, with writes that reach the disk among them, against a run without the library.
mariadb_is_right() {
	awk -v count="$1" 'BEGIN {
		for (i = 1; i <= count; i++) {
			print "select text from items where id = " i % 1000 + 1 ";"
			if (i % 100 == 0) print "replace into items values (2000, rand()); flush tables items for export; unlock tables;"
		}
	}' >"$WORK/queries.sql"
	on b "${MARIADB[@]}" shop -e "source $WORK/queries.sql" >"$WORK/plain"
	assert_equal "$(wc -l <"$WORK/plain")" "$1"
	start_counting
	on b "${SDP[@]}" "${MARIADB[@]}" shop -e "source $WORK/queries.sql" >"$WORK/moved"
	cmp "$WORK/plain" "$WORK/moved"
	assert_left_tcp "$(stat -c %s "$WORK/moved")"
}
