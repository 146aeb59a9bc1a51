# Draws the one-host results as SVG: how many times as fast as loopback TCP each row is, on a logarithmic axis.

def speed_up($peer): (.peers.libsdp.median / .peers[$peer].median) as $ratio | if .unit == "ns" then 1 / $ratio else $ratio end;
def x: 360 + 140 * log10 | round;
def text($x; $y; $anchor; $words): @html "<text x=\"\($x)\" y=\"\($y)\" text-anchor=\"\($anchor)\">\($words)</text>";

[.rows[]
 | select(.part | IN("latency", "bandwidth", "rate", "one-core", "redis", "postgres", "nginx", "memcached", "mpi",
                     "oversubscribed"))
 | select(.peers.libsdp.median and .peers.tcp.median and (.name | test("percentile|CPU") | not))
 | {name, times: speed_up("tcp")},
   (select(.peers["tcp-polled"]) | {name: "the same, against busy-polled TCP", times: speed_up("tcp-polled")})]
| (length * 22 + 10) as $bottom
| "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"800\" height=\"\($bottom + 44)\" font-family=\"sans-serif\" font-size=\"13\">",
  "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>",
  (1, 10, 100, 1000 | "<path d=\"M\(x) 4V\($bottom)\" stroke=\"#ccc\"/>", text(x; $bottom + 16; "middle"; .)),
  text(570; $bottom + 36; "middle"; "times as fast as loopback TCP"),
  (to_entries[] | (.key * 22 + 10) as $y | .value
   | "<path d=\"M360 \($y + 8)H\(.times | x)\" stroke=\"#2b6cb0\" stroke-width=\"15\"/>",
     text(300; $y + 13; "end"; .name),
     text(([.times, 1] | max | x) + 5; $y + 13; "start"; .times * 10 | round / 10)),
  "</svg>"
