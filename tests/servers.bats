#!/usr/bin/env bats
# Servers that use TCP_INQ or io_uring, from Debian's packages, on one host under the default rules.

load helpers/one-host
load helpers/programs
load helpers/servers

@test "shm: gRPC serves unary calls" { grpc_echoes "$(by_size 1500 10000)"; }

# bats test_tags=full
@test "shm: MariaDB moves beside the io_uring for its disk" {
	start_mariadb
	mariadb_has_a_ring
	mariadb_is_right 20000
}

# bats test_tags=full
@test "shm: MariaDB does without io_uring where it is denied" {
	SDP+=(LIBSDP_DENY_IO_URING=true)
	start_mariadb
	run ! mariadb_has_a_ring
	mariadb_is_right 5000
}
