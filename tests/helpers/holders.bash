# Programs in which more than one process holds a socket, the same on one host and in the lab. Load programs first.
# Each takes the size of its data in bytes. In the lab, where a move takes seconds, RATE paces it, in KiB a second.
# shellcheck disable=SC2153,SC2154 # programs.bash sets HOST and PORT

make_original() {
	head -c "$1" /dev/urandom >"$WORK/original"
	chmod 644 "$WORK/original"
}

# start_sshd [WORD...]   The words go in front of sshd. Sets $SCP.
start_sshd() {
	choose_endpoint
	[[ $(on a id -u) != 0 ]] || on a mkdir -p /run/sshd
	ssh-keygen -q -t ed25519 -N '' -f "$WORK/key"
	echo "[$HOST]:$PORT $(<"$WORK/key.pub")" >"$WORK/known_hosts"
	start a sshd "$@" "${SDP[@]}" /usr/sbin/sshd -D -e -f /dev/null -h "$WORK/key" -o "ListenAddress=$HOST:$PORT" \
		-o "AuthorizedKeysFile=$WORK/key.pub" -o StrictModes=no -o "Subsystem=sftp internal-sftp"
	wait_for_port a "$PORT"
	SCP=(scp -B -F none -P "$PORT" -i "$WORK/key" -o IdentitiesOnly=yes -o "UserKnownHostsFile=$WORK/known_hosts")
	[[ -z ${RATE:-} ]] || SCP+=(-l $((8 * RATE)))
}

# scp_copies BYTES [USER@]
scp_copies() {
	make_original "$1"
	start_counting
	on b "${SDP[@]}" "${SCP[@]}" "$WORK/original" "${2:-}$HOST:$WORK/there"
	on b "${SDP[@]}" "${SCP[@]}" "${2:-}$HOST:$WORK/there" "$WORK/back"
	cmp "$WORK/original" "$WORK/back"
	assert_left_tcp $((2 * $1)) 75
}

# The side that receives forks: one process reads the files while the other writes requests.
rsync_copies() {
	local rsync=(rsync "--bwlimit=${RATE:-0}")
	choose_endpoint
	use_ordinary_user
	make_original "$1"
	printf '[work]\npath = %s\nread only = no\nuse chroot = no\n' "$WORK" >"$WORK/rsyncd.conf"
	start a rsyncd "${AS_USER[@]}" "${SDP[@]}" rsync --daemon --no-detach --config "$WORK/rsyncd.conf" \
		--address "$HOST" --port "$PORT" --log-file /dev/null
	wait_for_port a "$PORT"
	start_counting
	on b "${AS_USER[@]}" "${SDP[@]}" "${rsync[@]}" "$WORK/original" "rsync://$HOST:$PORT/work/there"
	cmp "$WORK/original" "$WORK/there"
	assert_left_tcp "$1" 75
	start_counting
	on b "${AS_USER[@]}" "${SDP[@]}" "${rsync[@]}" "rsync://$HOST:$PORT/work/there" "$WORK/back"
	cmp "$WORK/original" "$WORK/back"
	assert_left_tcp "$1" 75
}

replica_is_up() { [[ $(on b redis-cli -h "$(address b)" -p "$1" info replication) == *master_link_status:up* ]]; }

# The child that writes the snapshot holds the replica's socket, and the parent sends on it.
redis_syncs_a_replica() {
	local replica_port size=10000
	choose_endpoint
	start_redis a redis "$PORT" --enable-debug-command yes --rdbcompression no \
		--rdb-key-save-delay "$((RATE ? size * 1000 / RATE : 0))"
	redis debug populate $(($1 / size)) key "$size"
	replica_port=$(free_port b)
	start_counting
	start_redis b replica "$replica_port" --enable-debug-command yes --replicaof "$HOST" "$PORT"
	eventually 120 replica_is_up "$replica_port"
	assert_logged redis "with target: replicas sockets"
	assert_left_tcp "$1" 75
	assert_equal "$(on b redis-cli -h "$(address b)" -p "$replica_port" debug digest)" "$(redis debug digest)"
}

# After start_postgres. pg_basebackup forks a child for the log, and each of the two holds the other's socket.
basebackup_is_right() {
	on b "$POSTGRES/psql" -Xq "$DATABASE" -c checkpoint
	start_counting
	on b "${AS_USER[@]}" "${SDP[@]}" "$POSTGRES/pg_basebackup" -d "$DATABASE" -D "$WORK/standby" -c fast -R --no-sync \
		${RATE:+--max-rate "${RATE}k"}
	assert_left_tcp "$(jq '[.Files[].Size] | add' "$WORK/standby/backup_manifest")" 75
	"$POSTGRES/pg_verifybackup" -q "$WORK/standby"
}

sql() { on "$1" "$POSTGRES/psql" -XAtq "$2" -c "$3"; }

standby_has_replayed() { [[ $(sql b "$1" "select pg_last_wal_replay_lsn() >= '$2'") == t ]]; }

# standby_follows ROWS   After basebackup_is_right. The standby forks the log's receiver in a signal handler.
standby_follows() {
	local port standby first last digest="select count(*), md5(string_agg(words, '' order by id)) from copied"
	port=$(free_port b)
	standby="host=$(address b) port=$port user=test dbname=postgres sslmode=disable gssencmode=disable"
	start b standby "${AS_USER[@]}" "${SDP[@]}" "$POSTGRES/postgres" -h "$(address b)" -p "$port" -k '' -F -D "$WORK/standby"
	eventually 120 assert_logged standby "started streaming WAL" 2>/dev/null
	first=$(sql a "$DATABASE" "select pg_current_wal_lsn()")
	start_counting
	sql a "$DATABASE" "create table copied (id int, words text); do \$\$ begin for id in 1..$1 loop
		insert into copied values (id, repeat(md5(id::text), 30));
		if id % 100 = 0 then perform pg_sleep(${RATE:+100.0 / $RATE + }0); end if; end loop; end \$\$"
	last=$(sql a "$DATABASE" "select pg_current_wal_lsn()")
	eventually 120 standby_has_replayed "$standby" "$last"
	assert_left_tcp "$(sql a "$DATABASE" "select '$last'::pg_lsn - '$first'")" 75
	assert_equal "$(sql b "$standby" "$digest")" "$(sql a "$DATABASE" "$digest")"
}
