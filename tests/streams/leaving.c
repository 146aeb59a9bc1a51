/* The writer leaves right after its last send, of up to `rounds` MiB. */
#include <sys/mman.h>

#include "tests/support/tools.h"

enum way { CLOSE, SHUTDOWN, EXIT, POSIX_EXIT, WAY_MASK = 3, COLD = 4 };

static long shared_size(void)
{
    seed_random(100);
    return 1 + (random_size(26) - 1) % (job.rounds * MIB);
}

FAR_STEP(send_and_leave)
{
    long size = shared_size();
    SENDS(write(fd, outgoing(size), (size_t)size), size);
    if (argument == CLOSE || argument == SHUTDOWN)
        return OK(argument == CLOSE ? close(fd) : shutdown(fd, SHUT_WR));
    announce_end(0);
    (argument == EXIT ? exit : _exit)(0);
    return 0;
}

BODY(read_to_the_end)
{
    fd = open_connection((struct opening){.cold = variant & COLD});
    long size = shared_size();
    FAR_START(send_and_leave, variant & WAY_MASK);
    sleep_us(random_size(12));
    TAKE(fd, size);
    EXPECT(read(fd, inbox, 1), 0);
    FAR_FINISH();
}
ROW(close, UNCONNECTED | ENDS, read_to_the_end, CLOSE)
ROW(shutdown, UNCONNECTED | ENDS, read_to_the_end, SHUTDOWN)
ROW(exit, UNCONNECTED | ENDS, read_to_the_end, EXIT)
ROW(posix_exit, UNCONNECTED | ENDS, read_to_the_end, POSIX_EXIT)
ROW(close_during_the_move, UNCONNECTED | ENDS, read_to_the_end, CLOSE | COLD)
ROW(exit_during_the_move, UNCONNECTED | ENDS, read_to_the_end, EXIT | COLD)

/* Pages that were never touched make the receive slow enough for the close to fall inside it. */
CASE(closes_while_peeked_bytes_are_taken, ENDS)
{
    char *untouched = mmap(NULL, sizeof inbox, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT_TRUE(untouched != MAP_FAILED);
    FAR(fill, 0);
    long peeked = recv(fd, inbox, sizeof inbox, MSG_PEEK);
    FAR_START(close, 0);
    for (long end = now_us() + random_below(200); now_us() < end;)
        continue;
    check_received(untouched, EXPECT_RANGE(recv(fd, untouched, sizeof inbox, 0), peeked, sizeof inbox));
    FAR_FINISH();
}
