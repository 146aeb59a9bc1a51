/* Descriptors that change under a call, under the library's own thread, or behind its back. */
#include "tests/support/tools.h"

enum { ROUNDS = 12, MESSAGE = 8, CLOSE = 0, CLOSE_RANGE = 436, REPLACE = 1 };

static atomic_bool is_replaced;

/* What goes to the file that took the socket's place does not count. */
static long give_until_closed(int fd)
{
    while (send(fd, outgoing(MESSAGE), MESSAGE, MSG_NOSIGNAL) == MESSAGE)
        count_sent(MESSAGE);
    return errno == (is_replaced ? ENOTSOCK : EBADF);
}

BODY(end_under_a_writer)
{
    int null = OK(open("/dev/null", O_WRONLY));
    is_replaced = variant == REPLACE;
    for (int round = 0; round < (job.path == PATH_VERBS ? ROUNDS / 4 : ROUNDS); round++) {
        struct task writer;
        fd = open_connection((struct opening){0});
        long before = current_end()->sent;
        FAR_START(take_to_end, 0);
        start_task(&writer, give_until_closed, fd);
        sleep_us(500);
        if (variant == REPLACE)
            OK(dup2(null, fd));
        else if (variant == CLOSE || syscall(CLOSE_RANGE, fd, fd, 0))
            OK(close(fd));
        EXPECT(finish_task(&writer), true);
        EXPECT(FAR_FINISH(), current_end()->sent - before);
    }
}
ROW(close_under_a_writer, UNCONNECTED | ENDS, end_under_a_writer, CLOSE)
ROW(close_range_under_a_writer, UNCONNECTED | ENDS, end_under_a_writer, CLOSE_RANGE)
ROW(dup2_under_a_writer, UNCONNECTED | ENDS, end_under_a_writer, REPLACE)

/* With no socket call in between, for longer than a handshake takes. */
static void use_the_free_number(int zero, int number)
{
    for (long until = now_us() + 400; now_us() < until;) {
        EXPECT(dup(zero), number);
        OK(close(number));
        EXPECT(dup2(zero, number), number);
        EXPECT(read(number, inbox, 1), 1);
        OK(close(number));
    }
}

CASE(the_lowest_free_number_is_the_programs_during_a_move, UNCONNECTED | FAST)
{
    int zero = OK(open("/dev/zero", O_RDONLY));
    for (int round = 0; round < 3; round++) {
        fd = open_connection((struct opening){.cold = true});
        /* Opening waits for the far end outside any socket call, for so long that a handshake may go ahead. */
        prove_open(fd);
        int number = OK(dup(zero));
        OK(close(number));
        for (int ping = 0; ping < 40; ping++) {
            use_the_free_number(zero, number);
            prove_open(fd);
        }
        warm_up(fd);
    }
}

CASE(bytes_for_a_socket_that_was_closed_unseen_miss_the_next_one, UNCONNECTED | FAST)
{
    for (int round = 0; round < 4; round++) {
        int old = open_connection((struct opening){0});
        GIVE(old, LOAD);
        OK(RAW(SYS_close, old));
        fd = open_connection((struct opening){0});
        if (fd != old) /* a listener had the number first */
            fd = OK(fcntl(fd, F_DUPFD, old));
        EXPECT(fd, old);
        sleep_us(20000);
        prove_open(fd);
    }
}

CASE(a_file_that_takes_the_number_after_an_unseen_close_gets_its_writes, ENDS)
{
    GIVE(fd, 1);
    OK(RAW(SYS_close, fd));
    int file = OK(open("/tmp", O_TMPFILE | O_RDWR, 0600));
    if (file != fd)
        file = OK(fcntl(file, F_DUPFD, fd));
    EXPECT(file, fd);
    EXPECT(write(file, "disk", 4), 4);
    EXPECT(lseek(file, 0, SEEK_END), 4);
}
