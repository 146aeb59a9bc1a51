# Takes samples in turns, proves their path, and writes them down.
# shellcheck disable=SC2154,SC2034 # bench/run and the parts share their variables with this file

MEASURE=$BUILD/bench/measure
declare -A result

# compare 'PEER...' SAMPLER [ARGUMENT...]   Each round runs the sampler once for each $peer, beginning with another.
# A part sets $most_rounds for a slow sampler, or to 1 for a count, which does not vary from round to round.
compare() {
	local peers=() round turn status
	for peer in $1; do
		[[ -n $only_peers && ,$only_peers, != *",$peer,"* ]] || peers+=("$peer")
	done
	shift
	echo "$part: $*" >&2
	for ((round = 0; round < rounds && round < ${most_rounds:-$rounds}; round++)); do
		for turn in "${!peers[@]}"; do
			peer=${peers[(round + turn) % ${#peers[@]}]}
			# Under `||` the sampler would run on past its errors.
			set +e
			(
				set -e
				take_sample "$@"
			)
			status=$?
			set -e
			((status == 0)) || note_failure "$*"
			[[ ! -e $WORK/server.a.started ]] || stop server
			rm -f "$WORK/server.log"
		done
	done
}

take_sample() {
	off_tcp=''
	port=$(free_port a)
	choose_peer
	"$@"
}

note_failure() {
	echo "FAILED: $1, for $peer" >&2
	[[ ! -s $WORK/server.log ]] || tail -n 5 "$WORK/server.log" >&2
	record "$1" '' failed
}

# record ROW UNIT EXPRESSION   The expression is awk's.
record() {
	local value=failed
	[[ $3 == failed ]] || value=$(calculate "$3")
	printf '%s\t%s\t%s\t%s\t%s\t%s\n' "$part" "$1" "$2" "$peer" "$value" "${off_tcp:-}" >>"$samples"
}

calculate() { awk "BEGIN { printf \"%.6f\", $1 }"; }

holds() { awk "BEGIN { exit !($1) }"; }

# left_tcp PAYLOAD TCP_BYTES [PERCENT]   A figure taken on the TCP fallback is no figure of the library's.
left_tcp() {
	off_tcp=$(calculate "100 * (1 - $2 / $1)")
	holds "$off_tcp >= ${3:-90}" || fail "$2 of $1 bytes went by TCP"
}

# collect COMMAND...   Runs it on the client's side, and puts its "name value" lines into $result.
collect() {
	local output name value
	output=$(on b timeout 300 "$@")
	result=()
	while read -r name value; do result[$name]=$value; done <<<"$output"
}

# measure COMMAND [OPTION...]   bench/measure as the peer's client; if that is the library, it must leave TCP.
measure() {
	collect "${client[@]}" "$MEASURE" -a "$target" -t "$seconds" ${moves:+-m} "$@"
	[[ -z $moves ]] || left_tcp "${result[payload]}" "${result[tcp_bytes]}"
}

# start_measure_server COMMAND [OPTION...]   Not every peer's listener shows in ss, so the server says when it is ready.
start_measure_server() {
	start a server "${server[@]}" "$MEASURE" -a "$target" "$@"
	eventually 60 grep -qs listening "$WORK/server.log"
}

# count_instructions_in send|recv|write   Has the next client run under callgrind.
count_instructions_in() {
	client+=(valgrind --quiet --tool=callgrind --compress-strings=no --compress-pos=no "--toggle-collect=counted_$1"
		"--callgrind-out-file=$WORK/callgrind")
}

# instructions_of PATTERN   Those in the objects whose path matches. The line behind a call is the callee's sum.
instructions_of() {
	awk -v pattern="$1" '/^ob=/ { matches = $0 ~ pattern } /^calls=/ { getline; next } matches && /^[0-9]/ { sum += $2 }
		END { print sum }' "$WORK/callgrind"
}

# sizes QUICK FULL
sizes() { echo "${only_sizes:-$(by_mode "$1" "$2")}"; }

size_name() {
	if (($1 % 1048576 == 0)); then
		echo "$(($1 / 1048576)) MiB"
	elif (($1 % 1024 == 0)); then
		echo "$(($1 / 1024)) KiB"
	else
		echo "$1 B"
	fi
}

# record_bandwidth ROW SIZE
record_bandwidth() { record "$1" MB/s "${result[rate]} * $2 / 1e6"; }

# record_cpu ROW COUNT   The CPU that both ends took for the last client's COUNT requests or sends.
record_cpu() { record "$1, CPU for each" us "1e6 * ${result[cpu_seconds]} / $2"; }
