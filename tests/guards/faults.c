/* Faults of the program inside the library's own copies. A sanitized run that misses them checks nothing. */
#include "tests/support/tools.h"

CASE(send_from_a_short_buffer, ONE_ROLE | ENDS)
{
    static volatile size_t size = 64;
    char *bytes = calloc(1, size / 2);
    EXPECT(send(fd, bytes, size, 0), size);
    free(bytes);
}

CASE(lose_a_buffer, ONE_ROLE | ENDS)
{
    /* Several, as a stale copy of the last one's address may lie on the stack. */
    for (int i = 0; i < 8; i++)
        EXPECT(send(fd, calloc(1, 64), 64, 0), 64); // NOLINT(clang-analyzer-unix.Malloc)
}

static long receive_a_load(int fd)
{
    return recv(fd, inbox, LOAD, 0);
}

CASE(two_threads_receive_into_one_buffer, UNCONNECTED | ONE_ROLE | ENDS)
{
    struct task tasks[2];
    int fds[2];
    for (int i = 0; i < 2; i++)
        ARRIVE(fds[i] = open_connection((struct opening){0}), LOAD);
    for (int i = 0; i < 2; i++)
        start_task(&tasks[i], receive_a_load, fds[i]);
    for (int i = 0; i < 2; i++)
        EXPECT(finish_task(&tasks[i]), LOAD);
}
