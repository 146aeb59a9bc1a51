#!/usr/bin/env bats
# Servers that use TCP_INQ or io_uring, between two hosts under the default rules.
# bats file_tags=full

load ../helpers/lab
load ../helpers/programs
load ../helpers/servers

@test "verbs: gRPC serves unary calls" { grpc_echoes 1000; }

@test "verbs: MariaDB moves beside the io_uring for its disk" {
	start_mariadb
	mariadb_has_a_ring
	mariadb_is_right 5000
}
