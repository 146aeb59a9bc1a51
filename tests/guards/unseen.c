/* Raw system calls on a socket, which the library cannot see. */
#include "tests/guards/mock.h"

static void give_unseen(int fd, long size)
{
    SENDS(RAW(SYS_write, fd, (long)outgoing(size), size), size);
}

BODY(bypass_before_a_move)
{
    capture_log();
    fd = open_connection((struct opening){.cold = true});
    if (variant == SYS_write) {
        give_unseen(fd, 10);
        FAR(take, 10);
    } else {
        ARRIVE(fd, 10);
        RECEIVES(RAW(SYS_read, fd, (long)inbox, 10), 10);
    }
    AWAIT((prove_open(fd), count_logged("(unseen-io)")));
    for (int round = 0; round < 2 * BUSY_CALLS; round++) {
        give_unseen(fd, 1);
        FAR(take, 1);
        FAR(give, 1);
        RECEIVES(RAW(SYS_read, fd, (long)inbox, 1), 1);
        prove_open(fd);
    }
}
ROW(write_before_a_move, UNCONNECTED | OPEN, bypass_before_a_move, SYS_write)
ROW(read_before_a_move, UNCONNECTED | OPEN, bypass_before_a_move, SYS_read)

CASE(read_after_a_move_takes_nothing, FAST)
{
    ARRIVE(fd, 10);
    EXPECT(RAW(SYS_recvfrom, fd, (long)inbox, 10, MSG_DONTWAIT), -EAGAIN);
    TAKE(fd, 10);
}

enum { THEN_CLOSE = 1, ZEROS = 2 };

BODY(write_after_a_move)
{
    GIVE(fd, 100);
    EXPECT(RAW(SYS_write, fd, (long)&(uint32_t){variant & ZEROS ? 0 : UINT32_MAX}, 4), 4);
    if (variant & THEN_CLOSE)
        OK(close(fd));
    EXPECT_RANGE(FAR(take_to_reset, 0), 0, 100);
    if (!(variant & THEN_CLOSE))
        EXPECT_ERROR(receive_byte(fd), ECONNRESET);
}
ROW(write_after_a_move_resets, ENDS, write_after_a_move, 0)
ROW(write_of_zeros_after_a_move_resets, ENDS, write_after_a_move, ZEROS)
ROW(write_and_close_after_a_move_resets, ENDS, write_after_a_move, THEN_CLOSE)

FAR_STEP(take_all_or_a_reset)
{
    long before = current_end()->received, last = take_rest(fd);
    if (last)
        EXPECT_TRUE(errno == ECONNRESET || errno == EPIPE); /* the kernel's word for a reset after a FIN */
    else
        EXPECT(current_end()->received - before, argument);
    return 0;
}

BODY(end_after_a_move)
{
    GIVE(fd, LOAD);
    OK(RAW(variant, fd, SHUT_WR));
    FAR(take_all_or_a_reset, LOAD);
}
ROW(shutdown_after_a_move_hides_no_gap, ENDS, end_after_a_move, SYS_shutdown)
ROW(close_after_a_move_hides_no_gap, ENDS, end_after_a_move, SYS_close)

/* The reader hears of the FIN and of the return together. */
CASE(shutdown_and_return_after_a_move_hide_no_gap, ENDS)
{
    GIVE(fd, LOAD);
    FAR(stop, 0);
    OK(RAW(SYS_shutdown, fd, SHUT_WR));
    OK(close(fd));
    FAR(continue, 0);
    FAR(take_all_or_a_reset, LOAD);
}
