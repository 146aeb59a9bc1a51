# Turns the samples, one a line, into medians, ratios and verdicts.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

# As group_by, in the order of first appearance.
def gather(key): . as $all | reduce (.[] | key) as $key ([]; if index([$key]) then . else . + [$key] end)
  | map(. as $key | $all | map(select(key == $key)));

def ratio($a; $b): if $a and $b and $b != 0 then $a / $b else null end;

def judge($peers):
  .of //= "libsdp"
  | $peers[.of].median as $ours
  | (if .against then .by //= "/" else . end)
  | $peers[.against // ""].median as $theirs
  | .measured = (if .by == "/" then ratio($ours; $theirs) elif .by == "-" then ($ours and $theirs | select(.) | $ours - $theirs) // null else $ours end)
  | select(.measured)
  | reduce ("floor", "goal") as $level (.;
      if has($level) then .[$level + "_met"] = (if .bound == "<=" then .measured <= .[$level] else .measured >= .[$level] end)
      else . end)
  | del(.row);

def peer: {
  key: .[0].peer,
  value: {median: (map(.value | tonumber) | median), samples: map(.value | tonumber),
          percent_off_tcp: (map(.off_tcp | select(. != "") | tonumber) | min)}
};

def row: .[0] as $first | (gather(.peer) | map(peer) | from_entries) as $peers | {
  part: $first.part, name: $first.row, unit: $first.unit,
  emulated: (($first.part | startswith("lab-")) and $lab_host == ""),
  peers: ($peers | map_values(.libsdp_ratio = ratio($peers.libsdp.median; .median))),
  targets: [$targets[0][] | select(.row == $first.row) | judge($peers)]
};

[inputs | split("\t") | {part: .[0], row: .[1], unit: .[2], peer: .[3], value: .[4], off_tcp: .[5]}] | {
  cpu: $cpu, kernel: $kernel, rounds: $rounds, seconds: $seconds,
  rows: (map(select(.value != "failed")) | gather(.row) | map(row)),
  failures: map(select(.value == "failed") | {part, sample: .row, peer})
}
