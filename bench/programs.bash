# The one-host parts about HAProxy, gRPC, MariaDB and containers.
# shellcheck disable=SC2154,SC2034 # bench/run and sampling.bash share their variables with this file

# start_haproxy OPTION...   Before nginx, and on its core; $port is then HAProxy's. It has its jail if we are root.
start_haproxy() {
	local backend=$port jail=()
	port=$(free_port a)
	mkdir -p "$WORK/jail"
	((UID != 0)) || jail=("chroot $WORK/jail" 'user haproxy' 'group haproxy')
	printf '%s\n' global "${jail[@]}" defaults 'mode http' 'timeout connect 5s' 'timeout client 50s' 'timeout server 50s' "$@" \
		'listen web' "bind 127.0.0.1:$port" "server nginx 127.0.0.1:$backend" >"$WORK/haproxy.cfg"
	start a haproxy "${server[@]}" haproxy -db -f "$WORK/haproxy.cfg"
	trap 'stop haproxy' EXIT
	wait_for_port a "$port"
}

haproxy_wrk() {
	start_nginx
	start_haproxy
	load_with_wrk 'HAProxy before nginx, wrk' 48 '' 320
}

haproxy_splices() {
	head -c 1048576 /dev/urandom >"$WORK/file"
	start_nginx_with 'sendfile on; access_log off;' "root $WORK;"
	start_haproxy 'option splice-response'
	load_with_wrk 'HAProxy splicing a 1 MiB file' 4 file $((2 * 1048576))
}

part_haproxy() { compare 'libsdp tcp' haproxy_wrk; }
part_splice() { compare 'libsdp tcp' haproxy_splices; }

grpc_calls() {
	local row='gRPC unary calls, Python' count=$((seconds * 4000)) program=(/usr/bin/python3 "$FIXTURES/grpc_echo.py")
	start a server "${server[@]}" "${program[@]}" server "127.0.0.1:$port"
	wait_for_port a "$port"
	load "${program[@]}" client "127.0.0.1:$port" "$count" 100
	load_left_tcp "$count" 100
	record "$row" k/s "$count / ${output#* } / 1000"
	record_cpu "$row" "$count"
}

part_grpc() { compare 'libsdp tcp' grpc_calls; }

mariadb_selects() {
	local row='MariaDB point selects' count=$((seconds * 15000)) where=(--no-defaults -h 127.0.0.1 -P "$port")
	[[ $peer != unix ]] || where=(--no-defaults -S "$WORK/socket")
	mkdir -p "$WORK/mariadb"
	start a server "${server[@]}" mariadbd --no-defaults --user="$(id -un)" --datadir="$WORK/mariadb" --skip-grant-tables \
		--bind-address=127.0.0.1 --port="$port" --socket="$WORK/socket"
	eventually 60 grep -qs 'ready for connections' "$WORK/server.log"
	on b mariadb "${where[@]}" -e 'create database if not exists shop; use shop;
		create table if not exists items (id int primary key) select seq as id, md5(seq) as text from seq_1_to_1000'
	load mariadb-slap "${where[@]}" --create-schema=shop --query='select text from items where id = 500' \
		--number-of-queries="$count"
	load_left_tcp "$count" 120
	record "$row" k/s "$count / $(figure 'Average number of seconds to run all queries: ([0-9.]+)') / 1000"
	record_cpu "$row" "$count"
}

part_mariadb() { compare 'libsdp tcp unix' mariadb_selects; }

redis_in_containers() {
	local row='Redis GET between two namespaces' count=$((seconds * 1000000)) host
	local shared=(env "LIBSDP_SHM_FOLDER=$WORK/folder" "LIBSDP_KEY_FILE=$WORK/key")
	host=$(address a)
	[[ $peer != tcp ]] || count=$((count / 10))
	if [[ $peer == one-namespace ]]; then
		peer=libsdp choose_peer
		NAMESPACES[b]=${NAMESPACES[a]}
	fi
	start a server "${shared[@]}" "${server[@]}" redis-server --bind "$host" --port "$port" --protected-mode no --save '' --dir "$WORK"
	wait_for_port a "$port"
	client=("${shared[@]}" "${client[@]}")
	load redis-benchmark -h "$host" -p "$port" -t get -c 50 -n "$count" --csv
	load_left_tcp "$count" 40
	record "$row" k/s "$(figure '"GET","([0-9.]+)"') / 1000"
	record_cpu "$row" "$count"
}

part_containers() {
	# shellcheck source=tests/helpers/containers.bash
	source "$here/../tests/helpers/containers.bash"
	add_containers
	compare 'libsdp one-namespace tcp' redis_in_containers
}
