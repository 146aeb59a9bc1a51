# What each node of a large job holds, from the counts of `bench/run lab-counts` and the library's limits.
#
#   jq -r -f bench/cluster.jq [--argjson NAME NUMBER]... [--arg cm MANAGER] RESULTS.json
#
# A rank has one connection to each partner, and all its partners are on other nodes.

def defaults: {
  nodes: 1000, ranks: 64, memory_gib: 256, max_qp: 262144, cm: "cma",
  memlock_kib: 8192,
  # What an adapter pins for a connection's queues, which Soft-RoCE does not: the library's allowance.
  queues_kib: 16
};

def job: defaults + $ARGS.named | if keys == (defaults | keys) then . else error("the names are \(defaults | keys | join(", "))") end;

def count($row): job.cm as $cm | first(.rows[] | select(.name == $row) | .peers[$cm].median // empty)
  // error("no count of \($row) under \($cm): run bench/run lab-counts");

def each($what): count("\($what) for each connection");

def total($what; $connections):
  if $connections == 0 then 0 else count("\($what) for a process with one") + ($connections - 1) * each($what) end;

# How many connections a rank may move, as sdp_core/verbs/budget.c has it.
def limits($memlock): job as $job | [
  {name: "ulimit -l", most: ($memlock * 13 / 16 / 32)},
  {name: "memory_limit", most: ($job.memory_gib * 1048576 / 4 / $job.ranks / (count("pinned memory for bulk both ways") + each("pinned memory")))},
  {name: "max_qp", most: ($job.max_qp * 3 / 4 / $job.ranks)},
  {name: "the library", most: 8192}
] | map(.most |= floor);

# Each takes two descriptors. They grow as in sdp_core/verbs/completions.c, with 64 entries for a connection.
def further_completion_queues($connections):
  {count: 0, entries: 4095, room: 31}
  | until(.room >= $connections; ([2 * .entries + 2048, 65535] | min) as $size
      | .count += 1 | .entries += $size | .room += (($size - 2048) / 64 | floor))
  | .count;

def node($partners; $memlock): job as $job
  | (limits($memlock) | min_by(.most)) as $limit | ([$partners, $limit.most] | min) as $moved
  | (total("pinned memory"; $moved) + $moved * $job.queues_kib) as $small
  | ([$moved * count("pinned memory for bulk both ways"), $memlock / 2, $memlock * 7 / 8 - $moved * 32] | min) as $rings
  | {
      moved: $moved, limit: (if $moved < $partners then $limit.name else "" end),
      pinned: ($small * $job.ranks), with_bulk: (($small + $rings) * $job.ranks),
      queue_pairs: (total("queue pairs"; $moved) * $job.ranks),
      descriptors: ((total("the library's descriptors"; $moved) + 2 * further_completion_queues($moved)) * $job.ranks),
      # Of the two ends, only the TCP server's asks.
      queries: ($moved * each("administrator queries") * $job.ranks / 2)
    };

def number: round | tostring | [scan("\\d{1,3}(?=(?:\\d{3})*$)")] | join(",");

def size: if . >= 1048576 then "\(. / 104857.6 | round / 10) GiB" else "\(. / 1024 | number) MiB" end;

def line: "| " + join(" | ") + " |";

job as $job | (($job.nodes - 1) * $job.ranks) as $all
| (["partners of a rank", "`ulimit -l`", "of those, moved", "limited by", "pinned", "pinned if all carry bulk", "queue pairs",
    "descriptors", "queries under `\($job.cm)`"] | line, "|" + "---|" * length),
  (([26, 200, $all] | map([., $all] | min) | unique[]) as $partners | ($job.memlock_kib, infinite) as $memlock
   | node($partners; $memlock)
   | [($partners | number), (if $memlock | isinfinite then "unlimited" else "\($memlock / 1024) MiB" end), (.moved | number), .limit,
      (.pinned, .with_bulk | size), (.queue_pairs, .descriptors, .queries | number)] | line)
