/* Whether a wait spins. Run these with a spin_us that is longer than the wait. */
#include <time.h>

#include "tests/support/tools.h"

enum { WAIT_MS = 300, SLEEPERS_CPU_US = 5000 };

static long cpu_us_of_a_wait(int fd)
{
    struct timespec used;
    EXPECT_ERROR(receive_byte(fd), EAGAIN);
    OK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used));
    return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

/* In a new thread, which has no history of spins in vain. */
BODY(wait_in_vain)
{
    struct task task;
    set_timeout(fd, SO_RCVTIMEO, WAIT_MS);
    start_task(&task, cpu_us_of_a_wait, fd);
    EXPECT(finish_task(&task) > SLEEPERS_CPU_US, variant);
}
ROW(spins, ONE_ROLE | FAST, wait_in_vain, true)
ROW(sleeps, ONE_ROLE | FAST, wait_in_vain, false)
