#include "tests/endurance/holdings.h"

#include "tests/support/tools.h"

/* Each is a shell command that prints a count for the process $PPID. */
static struct {
    const char *name, *command;
    long slack; /* for pools and caches that had yet to fill */
    bool verbs_only;
    long mark;
} holdings[] = {
    {"descriptors", "ls /proc/$PPID/fd | wc -l", .slack = 8},
    {"mappings", "wc -l </proc/$PPID/maps", .slack = 16},
    {"threads", "ls /proc/$PPID/task | wc -l", .slack = 0},
    {"KiB of memory", "awk '/^Rss(Anon|Shmem)/ { sum += $2 } END { print sum }' /proc/$PPID/status", .slack = 2 * KIB},
    /* The kernel names the thread that made each. */
    {"RDMA objects",
     "for kind in pd cq qp mr cm_id; do rdma resource show $kind; done |"
     "grep -E \" pid ($(ls /proc/$PPID/task | paste -sd '|')) \" | wc -l",
     .slack = 16, .verbs_only = true},
};

static long count_of(size_t i)
{
    char text[32] = "";
    FILE *output = popen(holdings[i].command, "r");
    EXPECT_TRUE(output && fgets(text, sizeof text, output));
    EXPECT(pclose(output), 0);
    return strtol(text, NULL, 10);
}

static bool applies(size_t i)
{
    return !holdings[i].verbs_only || job.path == PATH_VERBS;
}

void prove_holdings_show(void)
{
    for (size_t i = 0; i < COUNT_OF(holdings); i++)
        if (applies(i) && !count_of(i))
            fail("no %s can be seen", holdings[i].name);
}

void check_holdings(void)
{
    static int checks;
    checks++;
    for (size_t i = 0; i < COUNT_OF(holdings); i++) {
        if (!applies(i))
            continue;
        if (checks == 1)
            holdings[i].mark = count_of(i);
        /* Closes end in the background. */
        for (long start = now_us(), count; (count = count_of(i)) > holdings[i].mark + holdings[i].slack;)
            if (now_us() - start > patience_ms() * 1000L)
                fail("%s grew from %ld to %ld", holdings[i].name, holdings[i].mark, count);
    }
}
