# Reads the examples in README.md and docs/. tests/manual.bats says what the words after a fence mean.

# manual_blocks PAGE 'FENCE WORDS' [NUMBER]   The text of those blocks; it fails if there is none.
manual_blocks() {
	awk -v fence="\`\`\`$2" -v only="${3:-0}" '/^```/ { inside = $0 == fence; count += inside; next }
		inside && (!only || count == only) { print; found = 1 } END { exit !found }' "$ROOT/$1"
}
