/* Calls that the library may serve, or answer by a return. */
#include <time.h>

#include <linux/errqueue.h>
#include <linux/tls.h>
#include <sys/sendfile.h>

#include "tests/support/tools.h"

CASE(sendfile_out_of_the_socket, OPEN)
{
    int ends[2];
    OK(pipe(ends));
    LOAD_BOTH_WAYS(fd);
    for (long left = LOAD; left > 0;) {
        long count = EXPECT_RANGE(sendfile(ends[1], fd, NULL, (size_t)left), 1, left);
        left -= RECEIVES(read(ends[0], inbox, LOAD), count);
    }
    FAR(take, LOAD);
}

FAR_STEP(give_urgent_byte)
{
    GIVE(fd, 10);
    SENDS(send(fd, outgoing(1), 1, MSG_OOB), 1);
    GIVE(fd, 10);
    return 0;
}

BODY(urgent_byte)
{
    set_option(fd, SOL_SOCKET, SO_OOBINLINE, (int)variant);
    FAR(give_urgent_byte, 0);
    EXPECT(events_soon(fd, POLLPRI), POLLPRI);
    EXPECT(sockatmark(fd), 0);
    RECEIVES(read(fd, inbox, 100), 10);
    EXPECT(sockatmark(fd), 1);
    if (variant)
        TAKE(fd, 1);
    else
        RECEIVES(recv(fd, inbox, 1, MSG_OOB), 1);
    TAKE(fd, 10);
}
ROW(urgent_byte_out_of_band, OPEN, urgent_byte, false)
ROW(urgent_byte_inline, OPEN, urgent_byte, true)

CASE(urgent_byte_raises_sigurg, ENDS)
{
    catch_signal(SIGURG, count_signal, SA_RESTART);
    OK(fcntl(fd, F_SETOWN, getpid()));
    FAR(give_urgent_byte, 0);
    AWAIT(signals_caught > 0);
}

CASE(no_urgent_byte, OPEN)
{
    ARRIVE(fd, 1);
    EXPECT_ERROR(recv(fd, inbox, 1, MSG_OOB), EINVAL);
    TAKE(fd, 1);
}

BODY(signal_driven)
{
    catch_signal(SIGIO, count_signal, SA_RESTART);
    OK(fcntl(fd, F_SETOWN, getpid()));
    OK(variant ? ioctl(fd, FIOASYNC, &(int){1}) : fcntl(fd, F_SETFL, O_ASYNC));
    FAR(give, 1);
    AWAIT(signals_caught > 0);
    TAKE(fd, 1);
    signal(SIGIO, SIG_IGN);
}
ROW(o_async, OPEN, signal_driven, false)
ROW(fioasync, OPEN, signal_driven, true)

/* Returns the data of the one control message that a call with `flags` yields. */
static const void *receive_control(int fd, int flags, long size)
{
    static _Alignas(struct cmsghdr) char control[256];
    struct msghdr message = {.msg_iov = &(struct iovec){inbox, (size_t)size},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    RECEIVES(recvmsg(fd, &message, flags), size);
    EXPECT_TRUE(CMSG_FIRSTHDR(&message));
    return CMSG_DATA((struct cmsghdr *)control);
}

CASE(msg_zerocopy_is_acknowledged, OPEN)
{
    GIVE(fd, LOAD);
    set_option(fd, SOL_SOCKET, SO_ZEROCOPY, 1);
    SENDS(send(fd, outgoing(LOAD), LOAD, MSG_ZEROCOPY), LOAD);
    FAR(take, 2 * LOAD);
    EXPECT(events_soon(fd, 0), POLLERR);
    const struct sock_extended_err *notice = receive_control(fd, MSG_ERRQUEUE, 0);
    EXPECT(notice->ee_origin, SO_EE_ORIGIN_ZEROCOPY);
}

CASE(nowait_flag, OPEN)
{
    EXPECT_ERROR(preadv2(fd, &(struct iovec){inbox, 1}, 1, -1, RWF_NOWAIT), EAGAIN);
}

static long start_tls(int fd)
{
    struct tls12_crypto_info_aes_gcm_128 keys = {.info = {TLS_1_2_VERSION, TLS_CIPHER_AES_GCM_128}, .key = {1}};
    OK(setsockopt(fd, IPPROTO_TCP, TCP_ULP, "tls", sizeof "tls"));
    OK(setsockopt(fd, SOL_TLS, TLS_TX, &keys, sizeof keys));
    return OK(setsockopt(fd, SOL_TLS, TLS_RX, &keys, sizeof keys));
}

FAR_STEP(start_tls)
{
    return start_tls(fd);
}

/* Records, sent before the far side has its keys, would show as wrong bytes if they were not encrypted. */
CASE(kernel_tls, NEEDS_TLS | OPEN)
{
    GIVE(fd, LOAD);
    start_tls(fd);
    GIVE(fd, LOAD);
    FAR(take, LOAD);
    FAR(start_tls, 0);
    FAR(take, LOAD);
    long before = kernel_received(fd);
    FAR(give, LOAD);
    TAKE(fd, LOAD);
    EXPECT_RANGE(kernel_received(fd) - before, LOAD + 1, 2 * LOAD);
}

CASE(syscall_transfers, OPEN)
{
    LOAD_BOTH_WAYS(fd);
    RECEIVES(syscall(SYS_read, fd, inbox, 1), 1);
    RECEIVES(syscall(SYS_readv, fd, &(struct iovec){inbox, 1}, 1), 1);
    RECEIVES(syscall(SYS_recvfrom, fd, inbox, 1, 0, NULL, NULL), 1);
    SENDS(syscall(SYS_write, fd, outgoing(1), 1), 1);
    SENDS(syscall(SYS_sendto, fd, outgoing(1), 1, 0, NULL, 0), 1);
    TAKE(fd, LOAD - 3);
    FAR(take, LOAD + 2);
}

CASE(syscall_ppoll, OPEN)
{
    ARRIVE(fd, 1);
    EXPECT(syscall(SYS_ppoll, &(struct pollfd){fd, POLLIN, 0}, 1, NULL, NULL, 0), 1);
    TAKE(fd, 1);
}

CASE(syscall_epoll, OPEN)
{
    struct epoll_event event = {.events = EPOLLIN};
    int set = OK(syscall(SYS_epoll_create1, 0));
    OK(syscall(SYS_epoll_ctl, set, EPOLL_CTL_ADD, fd, &event));
    FAR_START(give_soon, 1);
    EXPECT(syscall(SYS_epoll_pwait, set, &event, 1, patience_ms(), NULL, 0), 1);
    FAR_FINISH();
    TAKE(fd, 1);
}

CASE(syscall_shutdown, ENDS)
{
    GIVE(fd, LOAD);
    OK(syscall(SYS_shutdown, fd, SHUT_WR));
    EXPECT(FAR(take_to_end, 0), LOAD);
}

CASE(other_syscalls_pass_through, FAST)
{
    EXPECT(syscall(SYS_getpid), getpid());
    EXPECT_ERROR(syscall(SYS_read, -1, inbox, 1), EBADF);
}
