/* What the wrappers of the data calls share. */
#ifndef SDP_PRELOAD_TABLE_IO_H
#define SDP_PRELOAD_TABLE_IO_H

#include <limits.h>
#include <pthread.h>

#include "preload/libc/real.h"
#include "preload/table/table.h"
#include "sdp_core/io/data_calls.h"

/* Set by the first pthread_cancel; until then no call need look for a cancellation. */
extern atomic_bool threads_get_cancelled __attribute__((visibility("hidden")));

static inline void cancellation_point(void)
{
    if (UNLIKELY(atomic_load_explicit(&threads_get_cancelled, memory_order_relaxed)))
        pthread_testcancel();
}

/* The hot path is no cancellation point, so it serves only until the first pthread_cancel. */
static inline ssize_t try_quick_call(int fd, void *bytes, size_t count, int flags, struct direction *direction,
                                     slow_call *slow)
{
    if (UNLIKELY(atomic_load_explicit(&threads_get_cancelled, memory_order_relaxed)))
        return slow(fd, bytes, count, flags);
    return atomic_load_explicit(&direction->quick, memory_order_relaxed)(fd, bytes, count, flags, direction, slow);
}

/* libc's result, or STREAM_PASS: then call libc, and give its result to io_passed. */
ssize_t io_send(int fd, struct transfer *transfer);
ssize_t io_receive(int fd, struct transfer *transfer);
ssize_t io_passed(struct transfer *transfer, ssize_t result);

/* If not, the kernel is called, to refuse it. */
bool io_vector_is_valid(const struct iovec *parts, size_t count);

/* Whether readv or writev would reach the socket, rather than fail or return 0 at once. */
bool io_has_bytes(const struct iovec *parts, int count);

/* For preadv2 and pwritev2: as flags of recv and send, or -1 if only the kernel can answer. */
int io_socket_flags(off_t offset, int flags);

#endif
