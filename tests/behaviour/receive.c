/* The receive family and its flags. */
#include <sys/prctl.h>

#include "tests/support/tools.h"

ssize_t __read_chk(int fd, void *buffer, size_t size, size_t room);
ssize_t __recv_chk(int fd, void *buffer, size_t size, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *buffer, size_t size, size_t room, int flags, struct sockaddr *from,
                       socklen_t *length);

/* Hidden from the compiler, which would refuse the calls. */
static void *volatile null;

CASE(read_returns_what_is_there, FAST)
{
    ARRIVE(fd, 10);
    RECEIVES(read(fd, inbox, 100), 10);
}

CASE(short_buffer_leaves_the_rest, FAST)
{
    ARRIVE(fd, 10);
    RECEIVES(recv(fd, inbox, 3, 0), 3);
    RECEIVES(recv(fd, inbox, 100, 0), 7);
}

CASE(one_read_spans_many_sends, FAST)
{
    for (int i = 0; i < 20; i++)
        ARRIVE(fd, 7);
    RECEIVES(read(fd, inbox, 1000), 140);
}

CASE(nothing_is_written_past_the_count, FAST)
{
    ARRIVE(fd, 5);
    memset(inbox, 'x', 64);
    RECEIVES(read(fd, inbox, 64), 5);
    EXPECT(strspn(inbox + 5, "x"), 59);
}

CASE(readv_skips_empty_entries, FAST)
{
    ARRIVE(fd, 10);
    struct iovec parts[] = {{NULL, 0}, {inbox, 4}, {NULL, 0}, {inbox + 4, 100}};
    RECEIVES(readv(fd, parts, 4), 10);
}

CASE(preadv2_at_no_offset, OPEN)
{
    ARRIVE(fd, 10);
    RECEIVES(preadv2(fd, &(struct iovec){inbox, 4}, 1, -1, 0), 4);
    RECEIVES(preadv64v2(fd, &(struct iovec){inbox, 100}, 1, -1, 0), 6);
}

CASE(pread_and_lseek_are_refused, FAST)
{
    EXPECT_ERROR(pread(fd, inbox, 1, 0), ESPIPE);
    EXPECT_ERROR(lseek(fd, 0, SEEK_SET), ESPIPE);
}

CASE(recvfrom_names_nobody, FAST)
{
    union address from;
    socklen_t size = sizeof from;
    ARRIVE(fd, 10);
    RECEIVES(recvfrom(fd, inbox, 100, 0, &from.any, &size), 10);
    EXPECT(size, 0);
}

CASE(recvmsg_clears_name_control_and_flags, FAST)
{
    union address from;
    char control[64];
    struct iovec parts[] = {{inbox, 4}, {inbox + 4, 4}};
    struct msghdr message = {.msg_name = &from,
                             .msg_namelen = sizeof from,
                             .msg_iov = parts,
                             .msg_iovlen = 2,
                             .msg_control = control,
                             .msg_controllen = sizeof control,
                             .msg_flags = -1};
    ARRIVE(fd, 8);
    RECEIVES(recvmsg(fd, &message, 0), 8);
    EXPECT(message.msg_namelen, 0);
    EXPECT(message.msg_controllen, 0);
    EXPECT(message.msg_flags, 0);
}

CASE(recvmmsg_fills_messages_in_turn, FAST)
{
    struct iovec parts[] = {{inbox, 4}, {inbox + 4, 100}, {inbox + 200, 100}};
    struct mmsghdr messages[3];
    for (int i = 0; i < 3; i++)
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[i], .msg_iovlen = 1}};
    ARRIVE(fd, 10);
    EXPECT(recvmmsg(fd, messages, 3, MSG_WAITFORONE, NULL), 2);
    EXPECT(messages[0].msg_len, 4);
    EXPECT(messages[1].msg_len, 6);
    check_received(inbox, 10);
}

CASE(fortified_names, FAST)
{
    ARRIVE(fd, 9);
    RECEIVES(__read_chk(fd, inbox, 3, sizeof inbox), 3);
    RECEIVES(__recv_chk(fd, inbox, 3, sizeof inbox, 0), 3);
    RECEIVES(__recvfrom_chk(fd, inbox, 3, sizeof inbox, 0, NULL, NULL), 3);
}

FAR_STEP(overflow_fortified_read)
{
    OK(dup2(OK(open("/dev/null", O_WRONLY)), STDERR_FILENO));
    OK(prctl(PR_SET_DUMPABLE, 0));
    announce_end(SIGABRT);
    __read_chk(fd, inbox, 10, 5);
    fail("__read_chk let an overflow pass");
}

CASE(fortified_read_still_stops_an_overflow, ENDS)
{
    GIVE(fd, 10);
    FAR(overflow_fortified_read, 0);
}

CASE(read_of_nothing_returns_at_once, FAST)
{
    EXPECT(read(fd, inbox, 0), 0);
    EXPECT(readv(fd, &(struct iovec){inbox, 0}, 1), 0);
    ARRIVE(fd, 1);
    EXPECT(recv(fd, inbox, 0, 0), 0);
    TAKE(fd, 1);
}

CASE(dontwait_is_for_one_call, FAST)
{
    EXPECT_ERROR(recv(fd, inbox, 1, MSG_DONTWAIT), EAGAIN);
    FAR_START(give_soon, 1);
    RECEIVES(recv(fd, inbox, 1, 0), 1);
    FAR_FINISH();
}

CASE(peek_leaves_the_bytes, FAST)
{
    ARRIVE(fd, 10);
    check_peeked(inbox, EXPECT(recv(fd, inbox, 4, MSG_PEEK), 4));
    check_peeked(inbox, EXPECT(recv(fd, inbox, 100, MSG_PEEK), 10));
    RECEIVES(recv(fd, inbox, 100, 0), 10);
}

/* More than a receive buffer takes at once, so the rest is still on its way when the reader comes. */
BODY(counted_bytes_outlast_the_writer)
{
    FAR(fill, 0);
    EXPECT(recv(fd, inbox, 1, MSG_PEEK), 1);
    long counted = variant ? unread_bytes(fd) : recv(fd, inbox, sizeof inbox, MSG_PEEK);
    OK(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){64 * KIB}, sizeof(int)));
    FAR(close, 0);
    check_received(inbox, EXPECT_RANGE(recv(fd, inbox, sizeof inbox, MSG_DONTWAIT), counted, sizeof inbox));
}
ROW(peeked_bytes_outlast_the_writer, ENDS, counted_bytes_outlast_the_writer, false)
ROW(bytes_that_fionread_counted_outlast_the_writer, ENDS, counted_bytes_outlast_the_writer, true)

CASE(peek_blocks, FAST)
{
    FAR_START(give_soon, 1);
    check_peeked(inbox, EXPECT(recv(fd, inbox, 100, MSG_PEEK), 1));
    FAR_FINISH();
    TAKE(fd, 1);
}

CASE(peek_with_waitall, FAST)
{
    ARRIVE(fd, 4);
    FAR_START(give_soon, 6);
    check_peeked(inbox, EXPECT(recv(fd, inbox, 10, MSG_PEEK | MSG_WAITALL), 10));
    FAR_FINISH();
    TAKE(fd, 10);
}

static long peek_at_two(int fd)
{
    return recv(fd, inbox, 2, MSG_PEEK | MSG_WAITALL);
}

CASE(rests_in_a_long_peek_with_waitall, FAST | ONE_ROLE | ONE_HOST)
{
    struct task task;
    ARRIVE(fd, 1);
    start_blocked_task(&task, peek_at_two, fd);
    expect_task_to_rest(&task, 1800);
    FAR(give, 1);
    EXPECT(finish_task(&task), 2);
    TAKE(fd, 2);
}

BODY(wait_for_all)
{
    ARRIVE(fd, 4);
    FAR_START(give_soon, variant - 4);
    RECEIVES(recv(fd, inbox, (size_t)variant, MSG_WAITALL), variant);
    FAR_FINISH();
}
ROW(waitall_joins_sends, FAST, wait_for_all, 10)
ROW(waitall_larger_than_any_ring, STALLS, wait_for_all, INBOX_SIZE)

CASE(waitall_with_dontwait_is_short, FAST)
{
    ARRIVE(fd, 4);
    RECEIVES(recv(fd, inbox, 10, MSG_WAITALL | MSG_DONTWAIT), 4);
}

CASE(waitall_is_short_at_end_of_file, ENDS)
{
    FAR(give, 4);
    FAR_START(close, 0);
    RECEIVES(recv(fd, inbox, 10, MSG_WAITALL), 4);
    EXPECT(recv(fd, inbox, 10, MSG_WAITALL), 0);
    FAR_FINISH();
}

CASE(waitall_is_short_at_a_timeout, FAST)
{
    ARRIVE(fd, 4);
    set_timeout(fd, SO_RCVTIMEO, 5);
    RECEIVES(recv(fd, inbox, 10, MSG_WAITALL), 4);
}

CASE(trunc_discards, OPEN)
{
    ARRIVE(fd, 10);
    count_skipped(EXPECT(recv(fd, null, 4, MSG_TRUNC), 4));
    RECEIVES(recv(fd, inbox, 100, 0), 6);
}

CASE(error_queue_is_empty, OPEN)
{
    ARRIVE(fd, 1);
    EXPECT_ERROR(recv(fd, inbox, 1, MSG_ERRQUEUE), EAGAIN);
    TAKE(fd, 1);
}

CASE(null_buffer_faults_and_loses_nothing, OPEN)
{
    EXPECT_ERROR(recv(fd, null, 10, MSG_DONTWAIT), EAGAIN);
    ARRIVE(fd, 10);
    EXPECT_ERROR(read(fd, null, 10), EFAULT);
    EXPECT_ERROR(readv(fd, null, 1), EFAULT);
    EXPECT_ERROR(readv(fd, &(struct iovec){NULL, 10}, 1), EFAULT);
    EXPECT_ERROR(recvmsg(fd, null, 0), EFAULT);
    TAKE(fd, 10);
}

CASE(bad_vectors_are_refused, OPEN)
{
    static struct iovec parts[UIO_MAXIOV + 1] = {{inbox, 1}};
    volatile int negative = -1;
    ARRIVE(fd, 1);
    EXPECT_ERROR(readv(fd, parts, negative), EINVAL);
    EXPECT_ERROR(readv(fd, parts, UIO_MAXIOV + 1), EINVAL);
    EXPECT_ERROR(recvmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = UIO_MAXIOV + 1}, 0), EMSGSIZE);
    EXPECT_ERROR(readv(fd, &(struct iovec){inbox, SIZE_MAX}, 1), EINVAL);
    TAKE(fd, 1);
}

CASE(fionread_counts_down, FAST)
{
    EXPECT(unread_bytes(fd), 0);
    ARRIVE(fd, 20000);
    TAKE(fd, 1234);
    EXPECT(unread_bytes(fd), 20000 - 1234);
    TAKE(fd, 20000 - 1234);
    EXPECT(unread_bytes(fd), 0);
}

CASE(timeout_expires_and_does_no_harm, FAST)
{
    set_timeout(fd, SO_RCVTIMEO, 20);
    long start = now_us();
    EXPECT_ERROR(read(fd, inbox, 1), EAGAIN);
    EXPECT_RANGE(now_us() - start, 10000, patience_ms() * 1000L); /* the kernel counts in ticks of up to 10 ms */
    set_timeout(fd, SO_RCVTIMEO, 0);
    FAR_START(give_soon, 1);
    RECEIVES(read(fd, inbox, 1), 1);
    FAR_FINISH();
}

CASE(low_water_mark_holds_back_poll, OPEN)
{
    set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 10);
    ARRIVE(fd, 9);
    EXPECT(events_now(fd, POLLIN), 0);
    FAR(give, 1);
    EXPECT(events_soon(fd, POLLIN), POLLIN);
    RECEIVES(recv(fd, inbox, 100, 0), 10);
    set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
}

CASE(low_water_mark_holds_back_recv, OPEN)
{
    set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 10);
    ARRIVE(fd, 4);
    FAR_START(give_soon, 10);
    long count = check_received(inbox, EXPECT_RANGE(recv(fd, inbox, 100, 0), 10, 14));
    FAR_FINISH();
    set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
    TAKE(fd, 14 - count);
}

CASE(errno_is_kept_on_success, FAST)
{
    int set = epoll_with(fd, EPOLLIN);
    FAR_START(give_soon, 2);
    errno = EDOM;
    RECEIVES(read(fd, inbox, 1), 1);
    EXPECT(errno, EDOM);
    EXPECT(events_soon(fd, POLLIN), POLLIN);
    EXPECT(epoll_events(set, fd, 0), EPOLLIN);
    EXPECT(errno, EDOM);
    TAKE(fd, 1);
    GIVE(fd, 1);
    OK(close(OK(dup(fd))));
    EXPECT(errno, EDOM);
    FAR_FINISH();
    FAR(take, 1);
}
