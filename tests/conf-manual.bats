#!/usr/bin/env bats
# The examples in the manual's pages on rules and jobs.
# shellcheck source=tests/conf/helpers.bash
source "$BATS_TEST_DIRNAME/conf/helpers.bash"

# blocks KIND PAGE [NUMBER]
blocks() {
	awk -v fence="\`\`\`$1" -v only="${3:-0}" '/^```/ { inside = $0 == fence; count += inside; next }
		inside && (!only || count == only)' "$ROOT/docs/$2.md"
}

@test "the manual's commands print what it shows" {
	for page in rules migrating jobs; do
		blocks conf "$page" 1 >rules.conf
		blocks console "$page" >shown
		[[ -s shown ]]
		sed -n 's/^\$ //p' shown | bash -e >printed 2>&1
		diff <(grep -v '^\$ ' shown) printed
	done
}

@test "the manual's devices list is valid" {
	rules "$(blocks conf rules 2)"
	assert_equal "$(conf_probe tuning)" "mtu=2048 inline_size=128"
}
