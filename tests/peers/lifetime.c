/* What a process keeps of its peers, and for how long. */
#include "tests/peers/echo.h"

enum { NOBODY = 65534 };

static int count_shared_mappings(void)
{
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    EXPECT_TRUE(maps);
    while (fgets(line, sizeof line, maps))
        count += !!strstr(line, "memfd:libsdp");
    OK(fclose(maps));
    return count;
}

static void close_both_ends(int fd)
{
    OK(close(fd));
    FAR(close, 0);
}

CASE(later_connections_use_the_same_link, FAST)
{
    for (int i = 0; i < 8; i++)
        open_connection((struct opening){0});
    AWAIT(count_links() == 1);
}

CASE(a_forked_child_has_none, FAST)
{
    AWAIT(count_links() == 1);
    EXPECT(count_shared_mappings(), 2);
    pid_t child = OK(fork());
    if (!child) {
        EXPECT(count_links(), 0);
        EXPECT(count_shared_mappings(), 1);
        OK(close(fd));
        EXPECT(count_shared_mappings(), 0);
        _exit(0);
    }
    expect_success(child);
}

CASE(setuid_ends_an_idle_one, NEEDS_ROOT | ENDS)
{
    close_both_ends(fd);
    AWAIT(count_shared_mappings() == 1);
    OK(setuid(NOBODY));
    EXPECT(count_shared_mappings(), 0);
}

/* The count of mappings is that of the boards and the channels. */
CASE(after_setuid_one_serves_only_its_open_channels, NEEDS_ROOT | FAST)
{
    OK(setuid(NOBODY));
    prove_open(fd);
    prove_still_on_path(fd);
    open_connection((struct opening){0});
    EXPECT(count_shared_mappings(), 4);
    use_connection(0);
    close_both_ends(fd);
    AWAIT(count_shared_mappings() == 2);
    use_connection(1);
}

CASE(an_idle_one_expires, ONE_ROLE | FAST)
{
    close_both_ends(fd);
    AWAIT(!count_links() && !count_shared_mappings());
    open_connection((struct opening){0});
}

static long shared_kib(void)
{
    char line[256];
    long kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    EXPECT_TRUE(status);
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "RssShmem:", strlen("RssShmem:")))
            kib = strtol(line + strlen("RssShmem:"), NULL, 10);
    OK(fclose(status));
    return kib;
}

static void copy_both_ways(int fd, long size)
{
    FAR_START(take, size);
    GIVE(fd, size);
    FAR_FINISH();
    FAR_START(give, size);
    TAKE(fd, size);
    FAR_FINISH();
}

/* The first connection has bytes unread all the while, at which a peek keeps looking. */
CASE(idle_rings_give_their_pages_back, ONE_ROLE | FAST)
{
    enum { UNREAD = 40 * KIB, COPIED = MIB, RINGS_KIB = 512, SLACK_KIB = 128 };
    ARRIVE(fd, UNREAD);
    int idle = open_connection((struct opening){0});
    long before = shared_kib();
    copy_both_ways(idle, COPIED);
    EXPECT_TRUE(shared_kib() >= before + RINGS_KIB - SLACK_KIB);
    AWAIT(recv(fd, inbox, 1, MSG_PEEK) == 1 && shared_kib() <= before + SLACK_KIB);
    copy_both_ways(idle, COPIED);
    prove_still_on_path(idle);
    use_connection(0);
    TAKE(fd, UNREAD);
}
