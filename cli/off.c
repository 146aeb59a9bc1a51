#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/message.h"
#include "cli/stat/stat.h"
#include "sdp_core/base/clock.h"

/* Longer than the library gives a return. */
#define RETURN_TIME (15 * SECOND)
enum { PAUSE_US = 20000 };

static unsigned count_moved(const struct process *process)
{
    unsigned count = 0;

    for_each_connection (connection, process)
        count += !*connection->reason;
    return count;
}

int off_command(int argc, char **argv)
{
    pid_t pid = pid_argument(*operands(argc, argv, 1, 1));

    for (uint64_t deadline = clock_now() + RETURN_TIME;; usleep(PAUSE_US)) {
        struct process process = inspect_process(pid, ORDER_OFF);
        unsigned moved = count_moved(&process);
        free(process.connections);
        if (process.state == STATE_DORMANT)
            return complain("%d has moved nothing, but has no service thread to take the order, so a connection that "
                            "grows busy may still move; run this again then, or restart it under a tcp rule",
                            pid);
        if (process.state != STATE_OFF)
            return complain("%d: %s", pid, state_text(process.state));
        if (!moved) {
            printf("%d %s is on TCP, and stays there\n", pid, NAME_WORD(process.head.program));
            return EXIT_SUCCESS;
        }
        if (clock_now() >= deadline)
            return complain("%d took the order, but %u connections are still returning", pid, moved);
    }
}
