/* splice between a moved connection and a pipe. */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "preload/table/io.h"
#include "preload/table/track.h"
#include "sdp_core/base/scratch.h"
#include "sdp_core/connection/claim.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/sleep/wait.h"

enum { KNOWN_FLAGS = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT };
enum { LONGEST_PIECE = 256 << 10 };

struct pipe {
    int fd;
    size_t size;
    bool blocks;
};

/* False unless it is a pipe's end with just that access. */
static bool examine_pipe(struct pipe *pipe, int fd, int access, unsigned flags)
{
    long status = SYS(fcntl, fd, F_GETFL), size = SYS(fcntl, fd, F_GETPIPE_SZ);
    *pipe = (struct pipe){fd, (size_t)size, !(flags & SPLICE_F_NONBLOCK) && !(status & O_NONBLOCK)};
    return size > 0 && (status & O_ACCMODE) == access;
}

static size_t bytes_in(const struct pipe *pipe)
{
    int count = 0;
    SYS(ioctl, pipe->fd, FIONREAD, &count);
    return (size_t)count;
}

/* The pipe's events; 0 if the call must look again; or a negative errno. */
static long await_pipe(const struct pipe *pipe, short event)
{
    struct pollfd entry = {pipe->fd, event, (short)sys_poll_now(pipe->fd, (unsigned)event)};
    if (entry.revents || !pipe->blocks)
        return entry.revents & POLLNVAL ? -EBADF : entry.revents ?: -EAGAIN;
    struct wait wait = {.span = NEVER};
    deferral_enter();
    move_silent_connections();
    wait_sleep(&wait, &entry, 1, NEVER);
    long result = !entry.revents && wait_verdict(&wait) && !deferral_restarts() ? -EINTR : 0;
    deferral_leave();
    return result;
}

/* There was room for them all, unless another writer has come in between. If the reader has just left, they are lost
 * as they would have been in the pipe. */
static void fill_pipe(const struct pipe *pipe, const char *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        long written = SYS(write, pipe->fd, bytes + done, count - done);
        if (written == -EAGAIN)
            SYS(ppoll, (&(struct pollfd){pipe->fd, POLLOUT, 0}), 1);
        else if (written < 0 && written != -EINTR)
            return;
        done += written > 0 ? (size_t)written : 0;
    }
}

/* A pipe's room is in pages, of which any may be nearly empty: so it is known only when the pipe is empty. */
static long receive_piece(int socket, const struct pipe *pipe, size_t count)
{
    int cancellation;
    count = least(count, bytes_in(pipe) ? PIPE_BUF : least(pipe->size, LONGEST_PIECE));
    deferral_enter();
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    char *buffer = scratch_take(count);
    long result = buffer ? recv(socket, buffer, count, MSG_DONTWAIT) : -ENOMEM;
    if (result > 0)
        fill_pipe(pipe, buffer, (size_t)result);
    result = result == -1 ? -errno : result;
    scratch_give(buffer);
    pthread_setcancelstate(cancellation, NULL);
    deferral_leave();
    return result;
}

static long socket_to_pipe(int socket, const struct pipe *pipe, size_t count)
{
    for (;;) {
        long events = await_pipe(pipe, POLLOUT);
        if (events < 0)
            return events;
        if (events & POLLERR) /* nobody reads it, so this is EPIPE, with its signal */
            return SYS(write, pipe->fd, "", 1);
        if (!events)
            continue;
        long result = receive_piece(socket, pipe, count);
        if (result != -EAGAIN)
            return result;
        /* It waits as the socket's own flags and timeout say. */
        if ((result = recv(socket, &(char){0}, 1, MSG_PEEK)) <= 0)
            return result ? -errno : 0;
    }
}

/* STREAM_PASS comes with the transfer's ticket. */
static long pipe_to_socket(const struct pipe *pipe, int socket, size_t count, struct transfer *transfer)
{
    for (;;) {
        struct iovec part = {NULL, least(count, bytes_in(pipe))};
        if (!part.iov_len) {
            long events = await_pipe(pipe, POLLIN);
            if (events < 0 || events == POLLHUP)
                return events < 0 ? events : 0;
            continue;
        }
        *transfer = (struct transfer){&part, 1, .pipe = &pipe->fd};
        long result = io_send(socket, transfer);
        transfer->parts = NULL;
        if (result == -1 && errno == EFAULT)
            hand_over_for(socket, "splice");
        else if (result)
            return result == -1 ? -errno : result;
    }
}

/* The result, or STREAM_PASS with the transfer's ticket. */
static long serve(struct connection *c, int from, int to, size_t count, unsigned flags, struct transfer *transfer)
{
    struct pipe pipe;
    bool sends = c == connection_at(to);
    connection_claim(c);
    /* A peer that insists on a move sends nothing before it, so we must not wait for it in the kernel. */
    bool is_ours = c->stream.error || (!sends && c->policy.silent && c->mode == MODE_PLAIN);
    if (!is_ours && plain_enter(&transfer->ticket, c, sends ? &c->stream.out : &c->stream.in))
        return STREAM_PASS;
    if (examine_pipe(&pipe, sends ? from : to, sends ? O_RDONLY : O_WRONLY, flags))
        return sends ? pipe_to_socket(&pipe, to, count, transfer) : socket_to_pipe(from, &pipe, count);
    if ((long)pipe.size > 0) /* a FIFO that is open both ways; the kernel refuses all else */
        hand_over_for(sends ? to : from, "splice");
    return STREAM_PASS;
}

WRAPPER ssize_t splice(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t count, unsigned flags)
{
    struct connection *c = connection_at(to) ?: connection_at(from);
    struct transfer transfer = {0};
    if (c && count > SSIZE_MAX) /* some kernels refuse it, and others go ahead */
        hand_over_for(connection_at(to) ? to : from, "splice");
    if (c && count && count <= SSIZE_MAX && !from_offset && !to_offset && !(flags & ~(unsigned)KNOWN_FLAGS)) {
        int saved = errno;
        long result = serve(c, from, to, count, flags, &transfer);
        errno = saved;
        if (result != STREAM_PASS)
            return libc_result(result);
    }
    return io_passed(&transfer, REAL(splice)(from, from_offset, to, to_offset, count, flags));
}
