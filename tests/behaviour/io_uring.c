/* An event loop shaped like libuv's: reads and writes through libc, epoll_ctl through a ring. */
#include <linux/io_uring.h>
#include <sys/mman.h>

#include "tests/support/tools.h"

static struct io_uring_params layout;

static int set_up_ring(bool through_libc)
{
    return (int)(through_libc ? syscall(SYS_io_uring_setup, 4, &layout) : RAW(SYS_io_uring_setup, 4, (long)&layout));
}

static void *map_ring(int ring, size_t size, off_t offset)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring, offset);
    EXPECT_TRUE(memory != MAP_FAILED);
    return memory;
}

/* The ring's first and only request. */
static int epoll_through(int ring, int fd)
{
    int set = OK(epoll_create1(0));
    struct epoll_event event = {EPOLLIN, {.u64 = (uint64_t)fd}};
    char *queues = map_ring(ring, layout.sq_off.array + layout.sq_entries * sizeof(unsigned), IORING_OFF_SQ_RING);
    struct io_uring_sqe *request = map_ring(ring, sizeof *request, IORING_OFF_SQES);
    *request = (struct io_uring_sqe){.opcode = IORING_OP_EPOLL_CTL,
                                     .fd = set,
                                     .len = EPOLL_CTL_ADD,
                                     .off = (unsigned)fd,
                                     .addr = (__u64)(size_t)&event};
    atomic_store((atomic_uint *)(queues + layout.sq_off.tail), 1);
    EXPECT(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), 1);
    EXPECT(((struct io_uring_cqe *)(queues + layout.cq_off.cqes))->res, 0);
    return set;
}

static void run_loop(int set, int fd)
{
    for (int i = 0; i < 3; i++) {
        FAR_START(give_soon, 1);
        EXPECT(epoll_events(set, fd, patience_ms()), EPOLLIN);
        FAR_FINISH();
        TAKE(fd, 1);
    }
}

BODY(ring_comes_first)
{
    int ring = OK(set_up_ring(variant));
    fd = open_connection((struct opening){.cold = true});
    int set = epoll_through(ring, fd);
    prove_stays_on_tcp(fd);
    run_loop(set, fd);
}
ROW(process_with_a_ring_stays_on_tcp, NEEDS_IO_URING | UNCONNECTED | OPEN, ring_comes_first, true)
ROW(process_with_a_raw_ring_stays_on_tcp, NEEDS_IO_URING | UNCONNECTED | OPEN, ring_comes_first, false)

CASE(ring_made_after_the_move, NEEDS_IO_URING | OPEN)
{
    run_loop(epoll_through(OK(set_up_ring(true)), fd), fd);
}

/* The one case that kernel TCP cannot pass: it needs LIBSDP_DENY_IO_URING. */
CASE(denied_ring_lets_the_connection_move, NEEDS_DENIAL | UNCONNECTED | FAST)
{
    EXPECT_ERROR(set_up_ring(true), ENOSYS);
    fd = open_connection((struct opening){0});
    run_loop(epoll_with(fd, EPOLLIN), fd);
}
