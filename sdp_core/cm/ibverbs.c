#include "sdp_core/cm/ibverbs.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "common/log/log.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"

struct ibverbs ibverbs;

bool ibverbs_load(void)
{
    const char *failure = library_open("libibverbs.so.1", LIBRARY_SHARED_LIBC, IBVERBS_CALLS(LIBRARY_NAME), &ibverbs);
    if (failure) {
        log_line(LOG_AT_WARNING, "RDMA needs libibverbs of rdma-core 35 or later: %s", failure);
        return false;
    }
    ibverbs.fork_is_safe = ibverbs.ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
    if (!ibverbs.fork_is_safe)
        ibverbs.ibv_fork_init();
    struct ibv_device **devices = ibverbs.ibv_get_device_list(NULL); /* which loads the providers */
    if (devices)
        ibverbs.ibv_free_device_list(devices);
    ibverbs.is_loaded = true;
    return true;
}

bool watch_library_fd(struct watch *watch, int *home)
{
    watch->fd = -1;
    watch->events = 0;
    return own_fd_adopt(home, *home) && !SYS(fcntl, *home, F_SETFL, O_NONBLOCK) && own_fd_copy(&watch->fd, *home) &&
           own_fd_charge(watch->fd) && watch_set(watch, EPOLLIN);
}

struct ibv_comp_channel *cq_events_open(struct ibv_context *context, struct watch *watch)
{
    service_may_open(true);
    struct ibv_comp_channel *events = ibverbs.ibv_create_comp_channel(context);
    if (!events || watch_library_fd(watch, &events->fd))
        return events;
    cq_events_close(events, watch);
    return NULL;
}

void cq_events_take(struct ibv_comp_channel *events)
{
    struct ibv_cq *cq;
    void *unused;
    int saved = errno, cancellation;
    /* It reads the descriptor, maybe on a thread of the program's. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    if (!ibverbs.ibv_get_cq_event(events, &cq, &unused))
        ibverbs.ibv_ack_cq_events(cq, 1);
    pthread_setcancelstate(cancellation, NULL);
    errno = saved;
}

void cq_events_close(struct ibv_comp_channel *events, struct watch *watch)
{
    if (!events)
        return;
    watch_close(watch);
    own_fd_close(&events->fd);
    ibverbs.ibv_destroy_comp_channel(events);
}

struct ibv_cq *cq_create(struct ibv_context *context, unsigned size, struct ibv_comp_channel *events)
{
    static unsigned turn;
    size_t vector = ((size_t)SYS(getpid) + turn++) % most((size_t)context->num_comp_vectors, 1);
    return ibverbs.ibv_create_cq(context, (int)size, NULL, events, (int)vector);
}

void *pages_for_adapter(size_t size)
{
    void *pages = pages_take(size);
    if (pages)
        SYS(madvise, pages, size, MADV_DONTFORK);
    return pages;
}
