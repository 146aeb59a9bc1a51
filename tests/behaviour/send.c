/* The send family and its flags. */
#include <linux/sockios.h>
#include <sys/sendfile.h>

#include "tests/support/tools.h"

/* Hidden from the compiler, which would refuse the calls. */
static void *volatile null;

CASE(write_send_and_sendto, FAST)
{
    SENDS(write(fd, outgoing(10), 10), 10);
    SENDS(send(fd, outgoing(10), 10, MSG_NOSIGNAL | MSG_DONTWAIT), 10);
    SENDS(sendto(fd, outgoing(10), 10, 0, NULL, 0), 10);
    FAR(take, 30);
}

CASE(sendto_ignores_the_address, FAST)
{
    int port;
    open_listener(NATIVE, &port);
    union address address = near_address(NATIVE, port);
    SENDS(sendto(fd, outgoing(10), 10, 0, &address.any, address_size(&address)), 10);
    FAR(take, 10);
}

CASE(writev_and_sendmsg_skip_empty_entries, FAST)
{
    struct iovec parts[] = {{NULL, 0}, {inbox, 4}, {NULL, 0}, {inbox + 4, 6}, {inbox, 0}};
    write_outgoing(inbox, 10);
    SENDS(writev(fd, parts, 5), 10);
    write_outgoing(inbox, 10);
    SENDS(sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 5}, 0), 10);
    FAR(take, 20);
}

CASE(writev_takes_the_longest_vector, FAST)
{
    static struct iovec parts[UIO_MAXIOV + 1];
    char *data = outgoing(3 * UIO_MAXIOV);
    for (int i = 0; i < UIO_MAXIOV; i++)
        parts[i] = (struct iovec){data + 3 * i, 3};
    EXPECT_ERROR(writev(fd, parts, UIO_MAXIOV + 1), EINVAL);
    SENDS(writev(fd, parts, UIO_MAXIOV), 3 * UIO_MAXIOV);
    FAR(take, 3 * UIO_MAXIOV);
}

CASE(pwritev2_at_no_offset, OPEN)
{
    GIVE(fd, 5);
    SENDS(pwritev2(fd, &(struct iovec){outgoing(10), 10}, 1, -1, 0), 10);
    SENDS(pwritev64v2(fd, &(struct iovec){outgoing(10), 10}, 1, -1, 0), 10);
    FAR(take, 25);
}

CASE(sendmmsg_sends_each, FAST)
{
    char *data = outgoing(10);
    struct iovec parts[] = {{data, 4}, {data + 4, 6}};
    struct mmsghdr messages[] = {{.msg_hdr = {.msg_iov = parts, .msg_iovlen = 1}},
                                 {.msg_hdr = {.msg_iov = parts + 1, .msg_iovlen = 1}}};
    EXPECT(sendmmsg(fd, messages, 2, 0), 2);
    SENDS(messages[0].msg_len, 4);
    SENDS(messages[1].msg_len, 6);
    FAR(take, 10);
}

CASE(sending_nothing_is_no_end_of_file, FAST)
{
    EXPECT(write(fd, inbox, 0), 0);
    EXPECT(send(fd, null, 0, 0), 0);
    EXPECT(writev(fd, &(struct iovec){NULL, 0}, 1), 0);
    EXPECT(sendmsg(fd, &(struct msghdr){0}, 0), 0);
}

BODY(send_with_flag)
{
    SENDS(send(fd, outgoing(10), 10, (int)variant), 10);
    GIVE(fd, 10);
    FAR(take, 20);
}
ROW(more, FAST, send_with_flag, MSG_MORE)
ROW(end_of_record, OPEN, send_with_flag, MSG_EOR)
ROW(dontroute, OPEN, send_with_flag, MSG_DONTROUTE)
ROW(zerocopy_flag_without_the_option, OPEN, send_with_flag, MSG_ZEROCOPY)

CASE(uncorking_delivers, OPEN)
{
    set_option(fd, IPPROTO_TCP, TCP_CORK, 1);
    GIVE(fd, 10);
    EXPECT(get_option(fd, IPPROTO_TCP, TCP_CORK), 1);
    set_option(fd, IPPROTO_TCP, TCP_CORK, 0);
    FAR(take, 10);
}

CASE(cork_outlasts_a_return, OPEN)
{
    for (int on = 0; on < 4; on++) {
        set_option(fd, IPPROTO_TCP, TCP_CORK, on % 2);
        EXPECT(get_option(fd, IPPROTO_TCP, TCP_CORK), on % 2);
    }
    EXPECT_ERROR(setsockopt(fd, IPPROTO_TCP, TCP_CORK, "", 1), EINVAL);
    EXPECT_TRUE(fdopen(dup(fd), "r"));
    int on = 0;
    EXPECT(RAW(SYS_getsockopt, fd, IPPROTO_TCP, TCP_CORK, (long)&on, (long)&(socklen_t){sizeof on}), 0);
    EXPECT(on, 1);
    set_option(fd, IPPROTO_TCP, TCP_CORK, 0);
}

CASE(corked_bytes_arrive_at_close, ENDS)
{
    set_option(fd, IPPROTO_TCP, TCP_CORK, 1);
    GIVE(fd, 10);
    OK(close(fd));
    EXPECT(FAR(take_to_end, 0), 10);
}

CASE(null_buffer_faults_and_sends_nothing, OPEN)
{
    EXPECT_ERROR(write(fd, null, 10), EFAULT);
    EXPECT_ERROR(writev(fd, null, 1), EFAULT);
    EXPECT_ERROR(writev(fd, &(struct iovec){NULL, 10}, 1), EFAULT);
    EXPECT_ERROR(sendmsg(fd, null, 0), EFAULT);
}

CASE(blocking_send_is_never_short, STALLS)
{
    FAR_START(take_soon, 5 * MIB);
    SENDS(send(fd, outgoing(5 * MIB), 5 * MIB, 0), 5 * MIB);
    FAR_FINISH();
}

/* Promise 3. Kernel TCP takes as much only with a large buffer, as a moved socket must without. */
BODY(send_to_idle_reader)
{
    if (job.path == PATH_TCP)
        set_option(fd, SOL_SOCKET, SO_SNDBUF, 200 * KIB);
    for (long sent = 0; sent < 128 * KIB; sent += variant)
        SENDS(send(fd, outgoing(variant), (size_t)variant, 0), variant);
    FAR(take, 128 * KIB);
}
ROW(takes_128_kib_at_once_while_nobody_reads, STALLS, send_to_idle_reader, 128 * KIB)
ROW(takes_128_kib_in_pieces_while_nobody_reads, STALLS, send_to_idle_reader, 64)

CASE(nonblocking_send_is_short_then_refused, STALLS)
{
    set_nonblocking(fd, true);
    long count = count_sent(EXPECT_RANGE(write(fd, outgoing(TOO_MUCH), TOO_MUCH), 1, TOO_MUCH - 1));
    FAR(take, count + fill(fd));
}

CASE(timeout_makes_a_send_short_then_refused, STALLS)
{
    set_timeout(fd, SO_SNDTIMEO, 5);
    long total = 0;
    long count;
    while ((count = write(fd, outgoing(MIB), MIB)) > 0)
        total += count_sent(count);
    EXPECT_ERROR(count, EAGAIN);
    FAR(take, EXPECT_RANGE(total, 1, TOO_MUCH));
}

CASE(both_ends_full_at_once, STALLS)
{
    long count = fill(fd);
    TAKE(fd, FAR(fill, 0));
    FAR(take, count);
}

static int unsent_bytes(int fd)
{
    int count = -1;
    OK(ioctl(fd, SIOCOUTQ, &count));
    return count;
}

CASE(siocoutq_falls_to_zero, STALLS)
{
    long count = fill(fd);
    EXPECT_RANGE(unsent_bytes(fd), 0, count + 1);
    FAR(take, count);
    AWAIT(unsent_bytes(fd) == 0);
}

CASE(sendfile_advances_the_file, FAST)
{
    int file = outgoing_file(1000);
    SENDS(sendfile(fd, file, NULL, 300), 300);
    EXPECT(lseek(file, 0, SEEK_CUR), 300);
    SENDS(sendfile(fd, file, NULL, 5000), 700);
    EXPECT(sendfile(fd, file, NULL, 5000), 0);
    FAR(take, 1000);
}

CASE(sendfile_advances_only_the_offset, FAST)
{
    int file = outgoing_file(1000);
    off64_t offset = 100;
    GIVE(fd, 100);
    SENDS(sendfile64(fd, file, &offset, 900), 900);
    EXPECT(offset, 1000);
    EXPECT(lseek(file, 0, SEEK_CUR), 0);
    FAR(take, 1000);
}

CASE(sendfile_counts_only_what_was_taken, STALLS)
{
    int file = outgoing_file(TOO_MUCH);
    set_nonblocking(fd, true);
    long total = 0;
    long count;
    while ((count = sendfile(fd, file, NULL, TOO_MUCH)) > 0)
        total += count_sent(count);
    EXPECT_ERROR(count, EAGAIN);
    EXPECT(lseek(file, 0, SEEK_CUR), total);
    FAR(take, total);
}

CASE(sendfile_blocks_until_done, STALLS)
{
    int file = outgoing_file(3 * MIB);
    FAR_START(take_soon, 3 * MIB);
    SENDS(sendfile(fd, file, NULL, 3 * MIB), 3 * MIB);
    FAR_FINISH();
}

CASE(sendfile_refuses_a_bad_file, FAST)
{
    EXPECT_ERROR(sendfile(fd, -1, NULL, 10), EBADF);
    EXPECT_ERROR(sendfile(fd, OK(open("/dev/null", O_WRONLY)), NULL, 10), EBADF);
}
