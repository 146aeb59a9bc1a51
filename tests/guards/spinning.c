/* Whether a wait spins. Run this with a spin_us that is longer than the wait, and a tmpfs in place of the cgroup's
 * files. */
#include <linux/magic.h>
#include <sys/statfs.h>
#include <time.h>

#include "tests/support/tools.h"

enum { WAIT_MS = 300, SLEEPERS_CPU_US = 5000 };

static long cpu_us_of_a_wait(int fd)
{
    EXPECT_ERROR(receive_byte(fd), EAGAIN);
    return cpu_us_of(CLOCK_THREAD_CPUTIME_ID);
}

/* In a new thread, which has no history of spins in vain. */
static bool spins(int fd)
{
    struct task task;
    set_timeout(fd, SO_RCVTIMEO, WAIT_MS);
    start_task(&task, cpu_us_of_a_wait, fd);
    return finish_task(&task) > SLEEPERS_CPU_US;
}

static void set_quota(const char *quota)
{
    struct statfs system;
    EXPECT_TRUE(!statfs("/sys/fs/cgroup", &system) && system.f_type == TMPFS_MAGIC);
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "w");
    EXPECT_TRUE(file && fprintf(file, "%s 100000\n", quota) > 0 && !fclose(file));
}

static void set_throttled_periods(int count)
{
    FILE *file = fopen("/sys/fs/cgroup/cpu.stat", "w");
    EXPECT_TRUE(file && fprintf(file, "usage_usec 9\nnr_periods 900\nnr_throttled %d\n", count) > 0 && !fclose(file));
}

CASE(only_while_not_throttled, ONE_ROLE | UNCONNECTED | FAST)
{
    set_quota("50000");
    set_throttled_periods(7);
    fd = open_connection((struct opening){0});
    EXPECT_TRUE(spins(fd) && spins(fd));
    set_throttled_periods(8);
    EXPECT_TRUE(!spins(fd) && !spins(fd));
    while (!spins(fd))
        prove_open(fd);
}

/* With `variant` there is a quota, whose throttling the jail hides. */
BODY(in_a_jail)
{
    set_quota(variant ? "50000" : "max");
    fd = open_connection((struct opening){0});
    EXPECT_TRUE(spins(fd));
    OK(chroot("/sys/fs/cgroup"));
    EXPECT(spins(fd), !variant);
}
ROW(in_a_jail_without_a_quota, ONE_ROLE | UNCONNECTED | FAST, in_a_jail, false)
ROW(not_in_a_jail_with_a_quota, ONE_ROLE | UNCONNECTED | FAST, in_a_jail, true)
