#include "sdp_core/io/from_pipe.h"

#include <fcntl.h>
#include <limits.h>

#include "sdp_core/io/transfer.h"

bool from_pipe_to_ring(struct transfer *t, const struct ring *ring, uint64_t *end, size_t count)
{
    count = least(count, t->left);
    size_t run = ring_run(ring, *end, count);
    struct iovec parts[] = {{ring->bytes + ring_index(ring, *end), run}, {ring->bytes, count - run}};
    /* A read that does not wait, whatever the pipe's flags. */
    long moved = SYS(vmsplice, *t->pipe, parts, COUNT_OF(parts), SPLICE_F_NONBLOCK);
    if (moved > 0) {
        *end += (uint64_t)moved;
        transfer_advance(t, (size_t)moved);
    }
    if (moved < (long)count)
        t->left = 0;
    return moved >= 0 || moved == -EAGAIN;
}

long from_pipe_to_tcp(struct transfer *t, int socket, size_t *limit)
{
    /* No flag keeps splice from waiting for a socket that blocks, but a writable one has room for a page. */
    bool blocks = !(SYS(fcntl, socket, F_GETFL) & O_NONBLOCK);
    if (blocks && !sys_poll_now(socket, POLLOUT))
        return -EAGAIN;
    size_t count = least(t->left, blocks ? PIPE_BUF : *limit);
    long moved = SYS(splice, *t->pipe, NULL, socket, NULL, count, SPLICE_F_NONBLOCK);
    if (moved > 0)
        transfer_advance(t, (size_t)moved);
    bool is_empty = moved == 0 || (moved == -EAGAIN && !(sys_poll_now(*t->pipe, POLLIN) & POLLIN));
    t->left = is_empty ? 0 : t->left;
    *limit = moved > 0 ? (size_t)moved : 0;
    return is_empty ? 0 : moved;
}
