/* The most that shared memory can give an epoll program such as Redis: a shim that only spins on bare rings, and keeps
 * none of TCP's promises. Preload it at both ends, on different cores, with RINGS naming an empty folder. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { RING = 1 << 16, FDS = 1024, TURNS_PER_KERNEL_POLL = 256 };

/* No flow control: requests and replies only. */
struct ring {
    _Alignas(128) atomic_size_t end;
    _Alignas(128) char bytes[RING];
};

static struct moved {
    struct ring *in, *out;
    size_t read, written;
    struct epoll_event wanted;
} sockets[FDS];
static int top;

static bool is_moved(int fd)
{
    return (unsigned)fd < FDS && sockets[fd].in;
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static int attach(int fd, bool server)
{
    struct sockaddr_in client = {0};
    char name[PATH_MAX];
    if (fd < 0 || fd >= FDS ||
        syscall(server ? SYS_getpeername : SYS_getsockname, fd, &client, &(socklen_t){sizeof client}))
        return fd;
    snprintf(name, sizeof name, "%s/%d", getenv("RINGS"), client.sin_port);
    int file = open(name, O_RDWR | O_CREAT, 0600);
    struct ring *rings = MAP_FAILED;
    if (!ftruncate(file, 2 * sizeof *rings))
        rings = mmap(NULL, 2 * sizeof *rings, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    if (rings == MAP_FAILED) {
        perror(name);
        _exit(1);
    }
    syscall(SYS_close, file);
    sockets[fd] = (struct moved){.in = rings + server, .out = rings + !server};
    if (fd >= top)
        top = fd + 1;
    return fd;
}

int accept4(int listener, __SOCKADDR_ARG address, socklen_t *size, int flags)
{
    return attach((int)syscall(SYS_accept4, listener, address.__sockaddr__, size, flags), true);
}

int accept(int listener, __SOCKADDR_ARG address, socklen_t *size)
{
    return accept4(listener, address, size, 0);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
    int result = (int)syscall(SYS_connect, fd, address.__sockaddr__, size), error = errno;
    if (!is_moved(fd))
        attach(fd, false);
    errno = error;
    return result;
}

int close(int fd)
{
    if (is_moved(fd))
        sockets[fd].in = NULL;
    return (int)syscall(SYS_close, fd);
}

static size_t waiting(int fd)
{
    return atomic_load_explicit(&sockets[fd].in->end, memory_order_acquire) - sockets[fd].read;
}

ssize_t read(int fd, void *bytes, size_t count)
{
    if (!is_moved(fd))
        return syscall(SYS_read, fd, bytes, count);
    while (!waiting(fd)) {
        if (fcntl(fd, F_GETFL) & O_NONBLOCK) {
            errno = EAGAIN;
            return -1;
        }
    }
    size_t at = sockets[fd].read % RING;
    count = least(least(count, waiting(fd)), RING - at);
    memcpy(bytes, sockets[fd].in->bytes + at, count);
    sockets[fd].read += count;
    return (ssize_t)count;
}

ssize_t write(int fd, const void *bytes, size_t count)
{
    if (!is_moved(fd))
        return syscall(SYS_write, fd, bytes, count);
    struct moved *moved = &sockets[fd];
    size_t at = moved->written % RING, first = least(count, RING - at);
    memcpy(moved->out->bytes + at, bytes, first);
    memcpy(moved->out->bytes, (const char *)bytes + first, count - first);
    atomic_store_explicit(&moved->out->end, moved->written += count, memory_order_release);
    return (ssize_t)count;
}

ssize_t recv(int fd, void *bytes, size_t count, int flags)
{
    (void)flags;
    return read(fd, bytes, count);
}

ssize_t send(int fd, const void *bytes, size_t count, int flags)
{
    (void)flags;
    return write(fd, bytes, count);
}

ssize_t writev(int fd, const struct iovec *parts, int count)
{
    ssize_t total = 0;
    for (int i = 0; i < count; i++)
        total += write(fd, parts[i].iov_base, parts[i].iov_len);
    return total;
}

int epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
    if (!is_moved(fd))
        return (int)syscall(SYS_epoll_ctl, epoll, operation, fd, event);
    sockets[fd].wanted = operation == EPOLL_CTL_DEL ? (struct epoll_event){0} : *event;
    return 0;
}

int epoll_wait(int epoll, struct epoll_event *events, int most, int timeout)
{
    (void)timeout;
    static unsigned turn;
    for (int count = 0;;) {
        for (int fd = 0; fd < top && count < most; fd++) {
            uint32_t ready = is_moved(fd) ? sockets[fd].wanted.events & (EPOLLOUT | (waiting(fd) ? EPOLLIN : 0U)) : 0;
            if (ready)
                events[count++] = (struct epoll_event){ready, sockets[fd].wanted.data};
        }
        if (++turn % TURNS_PER_KERNEL_POLL == 0 && count < most) {
            int more = epoll_pwait(epoll, events + count, most - count, 0, NULL);
            return count + (more > 0 ? more : 0);
        }
        if (count)
            return count;
    }
}
