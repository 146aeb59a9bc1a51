# Prints the results: a table for each part, with each target under its row.

def digits: if . == null then "" else (if fabs >= 100 then 1 elif fabs >= 10 then 10 elif fabs >= 1 then 100 else 1000 end) as $scale
  | . * $scale | round / $scale | tostring end;
def blanks($count): [range($count) | " "] | join("");
def left($width): . + blanks($width - length);
def right($width): blanks($width - length) + .;
def line($name; $cells): ($name | left(64)) + ($cells | map(right(18)) | join(""));

def cell($peer): .peers[$peer] // {}
  | (.median | digits) + (if .libsdp_ratio and $peer != "libsdp" then " (\(.libsdp_ratio | digits))" else "" end);

def verdict($level): select(has($level))
  | "\($level) \(.bound) \(.[$level]) \(if .[$level + "_met"] then "met" else "MISSED" end)";

def target: "    \([.of, .by, .against | values] | join(" ")) = \(.measured | digits): \([verdict("floor", "goal")] | join(", "))";

def table: (reduce (.[].peers | keys_unsorted[]) as $peer ([]; if index([$peer]) then . else . + [$peer] end)) as $peers
  | "",
    line(.[0].part + (if .[0].emulated then " (EMULATED: not an adapter's speed)" else "" end); $peers + ["% off TCP"]),
    (.[] | line("  " + .name + (if .unit == "" then "" else " [\(.unit)]" end);
                [cell($peers[]), ([.peers[].percent_off_tcp | values] | min | digits)]),
           (.targets[] | target));

"\(.cpu), Linux \(.kernel). Medians of \(.rounds) x \(.seconds) s; in brackets, libsdp's figure divided by that one.",
(.rows | to_entries | group_by(.value.part) | sort_by(.[0].key)[] | map(.value) | table),
"",
(.failures | unique[] | "FAILED: \(.part), \(.sample), for \(.peer)")
