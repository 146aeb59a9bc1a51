/* The library takes only a small share of the program's address space. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/support/tools.h"

enum { NOBODY = 65534, CROWD = 14 };

/* The size of the mappings whose line contains `name`. */
static long mapped(const char *name)
{
    char line[512], *rest;
    long sum = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    EXPECT_TRUE(maps);
    while (fgets(line, sizeof line, maps)) {
        unsigned long start = strtoul(line, &rest, 16), end = strtoul(rest + 1, NULL, 16);
        sum += strstr(line, name) ? (long)(end - start) : 0;
    }
    OK(fclose(maps));
    return sum;
}

static long in_rings(void)
{
    return mapped("/memfd:libsdp");
}

static void set_limit(int resource, long bytes)
{
    OK(setrlimit((__rlimit_resource_t)resource, &(struct rlimit){(rlim_t)bytes, (rlim_t)bytes}));
}

CASE(one_connection_takes_two_mib_at_most, ONE_HOST | UNCONNECTED | FAST)
{
    long before = mapped("");
    open_connection((struct opening){0});
    EXPECT_RANGE(mapped("") - before, 0, 2L * MIB);
}

static void keep_busy(int fd)
{
    for (int i = 0; i < 50; i++)
        prove_open(fd);
}

/* Gives them the time to move again, too. */
static void expect_rings_within(const int *fds, long share)
{
    for (int round = 0; round < 5; round++) {
        for (int i = 0; i < CROWD; i++) {
            EXPECT_RANGE(in_rings(), 0, share);
            use_connection(i);
            keep_busy(fds[i]);
        }
        sleep_us(10000);
    }
}

static void open_crowd(int *fds)
{
    for (int i = 0; i < CROWD; i++)
        fds[i] = open_connection((struct opening){0});
}

CASE(rings_take_a_quarter_of_the_address_space, ONE_HOST | ONE_ROLE | UNCONNECTED | OPEN)
{
    int fds[CROWD];
    open_crowd(fds);
    long limit = mapped("") - in_rings() + 8L * MIB;
    EXPECT_TRUE(!in_rings() || in_rings() > limit / 4);
    set_limit(RLIMIT_AS, limit);
    expect_rings_within(fds, limit / 4);
}

CASE(mlockall_has_room, NEEDS_ROOT | ONE_HOST | ONE_ROLE | UNCONNECTED | OPEN)
{
    int fds[CROWD];
    long limit = 8L * MIB;
    set_limit(RLIMIT_MEMLOCK, limit);
    open_crowd(fds);
    OK(setuid(NOBODY));
    OK(mlockall(MCL_CURRENT | MCL_FUTURE));
    expect_rings_within(fds, limit / 4);
}
