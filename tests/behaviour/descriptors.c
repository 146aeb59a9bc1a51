/* Duplicates, flags, numbering, and closing descriptors that the program does not know of. */
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/support/tools.h"

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

enum way { DUP, DUP2, DUP3, DUPFD, DUPFD_CLOEXEC, DUPFD64, SYSCALL_DUP };
enum { SPARE_FD = 40, HIGHEST_TRIED = 65536 };

static int descriptor_limit(void)
{
    struct rlimit limit;
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    return limit.rlim_cur < HIGHEST_TRIED ? (int)limit.rlim_cur : HIGHEST_TRIED;
}

static bool is_open(int fd)
{
    return RAW(SYS_fcntl, fd, F_GETFD) >= 0;
}

static int duplicate(int fd, enum way way)
{
    switch (way) {
    case DUP:
        return dup(fd);
    case DUP2:
        return dup2(fd, SPARE_FD);
    case DUP3:
        return dup3(fd, SPARE_FD, O_CLOEXEC);
    case DUPFD:
        return fcntl(fd, F_DUPFD, descriptor_limit() / 3);
    case DUPFD_CLOEXEC:
        return fcntl(fd, F_DUPFD_CLOEXEC, 0);
    case DUPFD64:
        return fcntl64(fd, F_DUPFD, 0);
    default:
        return (int)syscall(SYS_dup, fd);
    }
}

BODY(share_the_stream)
{
    int copy = OK(duplicate(fd, (enum way)variant));
    EXPECT(fcntl(copy, F_GETFD), variant == DUP3 || variant == DUPFD_CLOEXEC ? FD_CLOEXEC : 0);
    ARRIVE(copy, 30);
    for (int i = 0; i < 3; i++) {
        TAKE(i % 2 ? copy : fd, 10);
        GIVE(i % 2 ? fd : copy, 10);
    }
    OK(close(fd));
    current_end()->fd = copy;
    FAR(take, 30);
}
ROW(dup_shares_the_stream, FAST, share_the_stream, DUP)
ROW(dup2_shares_the_stream, FAST, share_the_stream, DUP2)
ROW(dup3_shares_the_stream, FAST, share_the_stream, DUP3)
ROW(high_dupfd_shares_the_stream, FAST, share_the_stream, DUPFD)
ROW(dupfd_cloexec_shares_the_stream, FAST, share_the_stream, DUPFD_CLOEXEC)
ROW(fcntl64_shares_the_stream, FAST, share_the_stream, DUPFD64)
ROW(syscall_dup_shares_the_stream, OPEN, share_the_stream, SYSCALL_DUP)

CASE(idle_or_failed_dup2_changes_nothing, FAST)
{
    EXPECT(dup2(fd, fd), fd);
    EXPECT_ERROR(dup3(fd, fd, 0), EINVAL);
    EXPECT_ERROR(dup2(SPARE_FD, fd), EBADF);
}

static void expect_zero_device(int fd)
{
    char byte = 1;
    EXPECT(read(fd, &byte, 1), 1);
    EXPECT(byte, 0);
}

CASE(dup2_over_the_socket_closes_it, ENDS)
{
    GIVE(fd, 1000);
    OK(dup2(OK(open("/dev/zero", O_RDONLY)), fd));
    expect_zero_device(fd);
    EXPECT(FAR(take_to_end, 0), 1000);
}

BODY(let_go_under_a_blocked_reader)
{
    struct task reader;
    start_blocked_task(&reader, receive_byte, fd);
    OK(variant ? dup2(OK(open("/dev/zero", O_RDONLY)), fd) : close(fd));
    FAR(give, 1);
    RECEIVES(finish_task(&reader), 1);
    EXPECT(FAR(take_to_end, 0), 0);
}
ROW(close_under_a_blocked_reader, ENDS, let_go_under_a_blocked_reader, false)
ROW(dup2_under_a_blocked_reader, ENDS, let_go_under_a_blocked_reader, true)

enum closer { CLOSE, CLOSE_RANGE, CLOSEFROM, SYSCALL_CLOSE, SYSCALL_CLOSE_RANGE };

static void *libc_call(const char *name)
{
    void *call = dlsym(RTLD_DEFAULT, name);
    if (!call)
        fail("this libc lacks %s; leave out '*%s*'", name, name);
    return call;
}

static void close_from(int first, enum closer closer)
{
    if (closer == CLOSE_RANGE)
        OK(((int (*)(unsigned, unsigned, int))libc_call("close_range"))((unsigned)first, ~0U, 0));
    else if (closer == CLOSEFROM)
        ((void (*)(int))libc_call("closefrom"))(first);
    else if (closer == SYSCALL_CLOSE_RANGE)
        OK(syscall(SYS_close_range, first, ~0U, 0));
    else
        for (int fd = first, limit = descriptor_limit(); fd < limit; fd++)
            (void)(closer == CLOSE ? close(fd) : syscall(SYS_close, fd));
}

BODY(close_all_others)
{
    ARRIVE(fd, 1000);
    GIVE(fd, 1000);
    close_from(fd + 1, (enum closer)variant);
    TAKE(fd, 1000);
    FAR(take, 1000);
    FAR_START(give_soon, 1);
    TAKE(fd, 1);
    FAR_FINISH();
}
ROW(close_of_all_others, OPEN, close_all_others, CLOSE)
ROW(close_range_of_all_others, OPEN, close_all_others, CLOSE_RANGE)
ROW(closefrom_of_all_others, OPEN, close_all_others, CLOSEFROM)
ROW(syscall_close_of_all_others, OPEN, close_all_others, SYSCALL_CLOSE)
ROW(syscall_close_range_of_all_others, OPEN, close_all_others, SYSCALL_CLOSE_RANGE)

BODY(close_all)
{
    GIVE(fd, 1000);
    close_from(fd, (enum closer)variant);
    int zero = OK(open("/dev/zero", O_RDONLY));
    if (zero != fd)
        EXPECT(fcntl(zero, F_DUPFD, fd), fd);
    expect_zero_device(fd);
    EXPECT(FAR(take_to_end, 0), 1000);
}
ROW(close_frees_the_number, ENDS, close_all, CLOSE)
ROW(close_range_frees_the_number, ENDS, close_all, CLOSE_RANGE)
ROW(closefrom_frees_the_number, ENDS, close_all, CLOSEFROM)
ROW(syscall_close_frees_the_number, ENDS, close_all, SYSCALL_CLOSE)

CASE(dup2_over_all_others, OPEN)
{
    int ends[2];
    int taken[64];
    size_t count = 0;
    OK(pipe(ends));
    int highest = fd > ends[1] ? fd : ends[1];
    for (int other = highest + 1, limit = descriptor_limit(); other < limit && count < COUNT_OF(taken); other++)
        if (is_open(other))
            taken[count++] = other;
    ARRIVE(fd, 1000);
    for (size_t i = 0; i < count; i++)
        EXPECT(dup2(ends[1], taken[i]), taken[i]);
    TAKE(fd, 1000);
    prove_open(fd);
    EXPECT(unread_bytes(ends[0]), 0);
    for (size_t i = 0; i < count; i++)
        EXPECT(write(taken[i], "x", 1), 1);
    EXPECT(unread_bytes(ends[0]), count);
}

CASE(numbering_is_the_programs, FAST)
{
    EXPECT(fd, CONTROL_FD + (job.near_is_client ? 1 : 2));
    int set = epoll_with(fd, EPOLLIN);
    EXPECT(epoll_events(set, fd, 1), 0);
    OK(close(set));
    for (int expected = CONTROL_FD + 1; expected < 200; expected++)
        if (expected != fd)
            EXPECT(open("/dev/null", O_RDONLY), expected);
}

CASE(hidden_descriptors_seem_closed, FAST)
{
    int set = epoll_with(fd, EPOLLIN);
    for (int limit = descriptor_limit(), other = limit / 4; other < limit; other++) {
        if (!is_open(other))
            continue;
        EXPECT_ERROR(fcntl(other, F_GETFD), EBADF);
        EXPECT_ERROR(dup(other), EBADF);
        EXPECT_ERROR(epoll_change(set, EPOLL_CTL_ADD, other, EPOLLIN), EBADF);
    }
}

CASE(hidden_descriptors_close_on_exec, UNCONNECTED | FAST)
{
    for (int inherited = CONTROL_FD, limit = descriptor_limit(); inherited < limit; inherited++)
        RAW(SYS_fcntl, inherited, F_SETFD, FD_CLOEXEC);
    fd = open_connection((struct opening){0});
    for (int other = fd + 1, limit = descriptor_limit(); other < limit; other++)
        if (is_open(other))
            EXPECT(RAW(SYS_fcntl, other, F_GETFD), FD_CLOEXEC);
}

CASE(low_limit_is_left_to_the_program, UNCONNECTED | OPEN)
{
    enum { LIMIT = 32 };
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}));
    for (int i = 0; i < LIMIT * 2 / 3; i++)
        prove_open(open_connection((struct opening){.cold = true}));
}

CASE(closed_connections_leave_no_descriptors, UNCONNECTED | ENDS)
{
    enum { COUNT = 6 };
    /* The first sleep that no futex can serve makes an eventfd, which is kept for the next. */
    struct pollfd entries[] = {{open_connection((struct opening){0}), POLLIN, 0}, {.fd = -1}};
    EXPECT(poll(entries, 2, 2), 0);
    /* So is the first attempt's sock_diag socket, and only a move shows that an attempt has begun by now. */
    int before = count_entries("/proc/self/fd") + (job.path == PATH_TCP);
    for (int i = 0; i < COUNT; i++) {
        OK(close(open_connection((struct opening){0})));
        FAR(close, 0);
    }
    AWAIT(count_entries("/proc/self/fd") <= before);
}

CASE(fstat_says_socket, FAST)
{
    struct stat status;
    OK(fstat(fd, &status));
    EXPECT_TRUE(S_ISSOCK(status.st_mode));
    EXPECT(isatty(fd), 0);
}

enum switch_call { FCNTL, FCNTL64, IOCTL };

static void switch_nonblocking(int fd, long call, int on)
{
    int flags = on ? O_NONBLOCK : 0;
    OK(call == IOCTL ? ioctl(fd, FIONBIO, &on) : (call == FCNTL ? fcntl : fcntl64)(fd, F_SETFL, flags));
    EXPECT(fcntl(fd, F_GETFL), O_RDWR | flags);
}

BODY(nonblocking_on_a_duplicate)
{
    int copy = OK(dup(fd));
    switch_nonblocking(copy, variant, 1);
    EXPECT_ERROR(read(fd, inbox, 1), EAGAIN);
    switch_nonblocking(copy, variant, 0);
    FAR_START(give_soon, 1);
    RECEIVES(read(fd, inbox, 1), 1);
    FAR_FINISH();
}
ROW(nonblocking_by_fcntl, FAST, nonblocking_on_a_duplicate, FCNTL)
ROW(nonblocking_by_fcntl64, FAST, nonblocking_on_a_duplicate, FCNTL64)
ROW(nonblocking_by_ioctl, FAST, nonblocking_on_a_duplicate, IOCTL)
