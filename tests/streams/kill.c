/* The far side dies of SIGKILL, SIGTERM or abort at a random moment within `rounds` times 30 microseconds. Use
 * --repeat. */
#include <sys/resource.h>

#include "tests/support/tools.h"

static void call_abort(int signal)
{
    (void)signal;
    abort();
}

static void doom(long signal)
{
    announce_end((int)signal);
    OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
    catch_signal(SIGALRM, call_abort, 0);
    signal_every(signal == SIGABRT ? SIGALRM : (int)signal, 1 + random_below(job.rounds * 30));
}

FAR_STEP(give_until_killed)
{
    doom(argument);
    for (;;)
        GIVE(fd, random_size(18));
}

FAR_STEP(give_and_close_until_killed)
{
    long size = random_size(19);
    doom(argument);
    GIVE(fd, size);
    OK(close(fd));
    for (;;)
        pause();
}

FAR_STEP(take_until_killed)
{
    doom(argument);
    for (;;)
        TAKE(fd, random_size(18));
}

enum { CLOSING = 1, COLD = 2 };

BODY(outlive_the_writer)
{
    fd = open_connection((struct opening){.cold = variant & COLD});
    int signal = (int[]){SIGKILL, SIGTERM, SIGABRT}[random_below(3)];
    if (variant & CLOSING)
        FAR_START(give_and_close_until_killed, signal);
    else
        FAR_START(give_until_killed, signal);
    if (random_below(2))
        sleep_us(random_below(job.rounds * 40));
    long last_recv = take_rest(fd);
    /* Between hosts, bytes that have not left yet die with the process, and only SIGKILL gives no time to save them. */
    if (last_recv != 0 && signal == SIGKILL && job.path == PATH_VERBS)
        EXPECT_ERROR(last_recv, ECONNRESET);
    else
        EXPECT(last_recv, 0);
    long accepted = FAR_FINISH();
    if (last_recv == 0 && current_end()->received < accepted)
        fail("a clean end of file after %ld of the %ld bytes that send accepted", current_end()->received, accepted);
}
ROW(writer, UNCONNECTED | ENDS, outlive_the_writer, 0)
ROW(closing_writer, UNCONNECTED | ENDS, outlive_the_writer, CLOSING)
ROW(writer_during_the_move, UNCONNECTED | ENDS, outlive_the_writer, COLD)

BODY(outlive_the_reader)
{
    fd = open_connection((struct opening){.cold = variant & COLD});
    FAR_START(take_until_killed, SIGKILL);
    for (;;) {
        long size = random_size(18);
        long count = send(fd, outgoing(size), (size_t)size, MSG_NOSIGNAL);
        if (count < 0)
            break;
        count_sent(count);
    }
    EXPECT_TRUE(errno == ECONNRESET || errno == EPIPE);
    FAR_FINISH();
}
ROW(reader, UNCONNECTED | ENDS, outlive_the_reader, 0)
ROW(reader_during_the_move, UNCONNECTED | ENDS, outlive_the_reader, COLD)
