#!/usr/bin/env bats
# Unmodified programs in which more than one process holds a socket, between two hosts and under the default rules.
# bats file_tags=full
# shellcheck disable=SC2030,SC2031,SC2034 # holders.bash reads RATE

load ../helpers/lab
load ../helpers/programs
load ../helpers/holders

# sshd forks once more for a user other than root.
@test "verbs: scp copies a file there and back" {
	RATE=1000
	start_sshd
	scp_copies 15000000 "${LAB_USER:-user}@"
}

@test "verbs: rsync copies a file to its daemon and back" {
	RATE=1000
	rsync_copies 15000000
}

@test "verbs: Redis gives a replica a full sync" {
	RATE=1000
	redis_syncs_a_replica 15000000
}

@test "verbs: pg_basebackup makes a standby, which follows" {
	RATE=2000
	start_postgres 1
	basebackup_is_right
	RATE=500
	standby_follows 10000
}
