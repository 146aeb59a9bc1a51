/* The rings of a shared liburing. A plug-in links to it, so that the suite itself does not. */
#include <dlfcn.h>
#include <liburing.h>
#include <limits.h>
#include <sys/eventfd.h>

#include "tests/behaviour/programs/uring_plug_in.h"
#include "tests/support/tools.h"

static struct io_uring ring;
static const struct uring_calls *calls;

static void *load(const char *name)
{
    char path[PATH_MAX] = "";
    OK(readlink("/proc/self/exe", path, sizeof path - 32));
    strcpy(strrchr(path, '/') + 1, name); // NOLINT(clang-analyzer-security.insecureAPI.strcpy)
    void *plug_in = dlopen(path, RTLD_NOW);
    EXPECT_TRUE(plug_in);
    return plug_in;
}

static int set_up(unsigned flags)
{
    EXPECT_TRUE((calls = dlsym(load("uring_plug_in.so"), "uring_calls")));
    return calls->set_up(&ring, flags);
}

static long complete(void)
{
    return calls->complete(&ring);
}

static void use_the_disk(void)
{
    int file = outgoing_file(100);
    for (int i = 0; i < 20; i++) {
        io_uring_prep_read(io_uring_get_sqe(&ring), file, inbox, 200, 0);
        EXPECT(complete(), 100);
    }
}

CASE(ring_for_the_disk_lets_connections_move, NEEDS_IO_URING | UNCONNECTED | FAST)
{
    EXPECT(set_up(0), 0);
    open_connection((struct opening){0});
    use_the_disk();
    calls->end(&ring);
}

static atomic_bool is_done;

static long load_again_and_again(int unused)
{
    (void)unused;
    while (!is_done) {
        EXPECT(dlclose(load("socket_plug_in.so")), 0);
        sleep_us(20); /* the loader's lock is not fair */
    }
    return 0;
}

CASE(ring_is_set_up_while_a_constructor_opens_a_socket, NEEDS_IO_URING | UNCONNECTED | ONE_ROLE | ENDS)
{
    struct task loader;
    EXPECT(set_up(0), 0);
    calls->end(&ring);
    start_task(&loader, load_again_and_again, -1);
    for (long until = now_us() + 300000; now_us() < until; calls->end(&ring)) {
        int result;
        /* Before Linux 5.12 a ring counts as locked memory, and is freed a while after its end. */
        AWAIT((result = calls->set_up(&ring, 0)) != -ENOMEM);
        EXPECT(result, 0);
    }
    is_done = true;
    finish_task(&loader);
}

BODY(request_names_a_socket)
{
    int other = open_connection((struct opening){0});
    use_connection(0);
    EXPECT(set_up((unsigned)variant), 0);
    use_the_disk();
    LOAD_BOTH_WAYS(fd);
    io_uring_prep_nop(io_uring_get_sqe(&ring));
    io_uring_prep_recv(io_uring_get_sqe(&ring), fd, inbox, LOAD, MSG_WAITALL);
    RECEIVES(complete(), LOAD);
    io_uring_prep_send(io_uring_get_sqe(&ring), fd, outgoing(10), 10, 0);
    SENDS(complete(), 10);
    FAR(take, LOAD + 10);
    use_connection(1);
    prove_still_on_path(other);
}
ROW(only_the_named_socket_returns, NEEDS_IO_URING | FAST, request_names_a_socket, 0)
ROW(so_it_does_with_long_requests, NEEDS_IO_URING | FAST, request_names_a_socket, IORING_SETUP_SQE128)

CASE(request_names_a_fixed_file, NEEDS_IO_URING | OPEN)
{
    EXPECT(set_up(0), 0);
    EXPECT(calls->register_files(&ring, &fd, 1), 0);
    GIVE(fd, LOAD);
    struct io_uring_sqe *request = io_uring_get_sqe(&ring);
    io_uring_prep_send(request, 0, outgoing(10), 10, 0);
    request->flags |= IOSQE_FIXED_FILE;
    SENDS(complete(), 10);
    FAR(take, LOAD + 10);
}

CASE(request_names_an_epoll_set, NEEDS_IO_URING | OPEN)
{
    int set = epoll_with(fd, EPOLLIN);
    EXPECT(set_up(0), 0);
    io_uring_prep_poll_add(io_uring_get_sqe(&ring), set, POLLIN);
    FAR_START(give_soon, 1);
    EXPECT(complete(), POLLIN);
    FAR_FINISH();
    TAKE(fd, 1);
}

CASE(socket_joins_a_set_that_a_request_watches, NEEDS_IO_URING | OPEN)
{
    struct epoll_event event = {EPOLLIN, {0}};
    int counter = (int)OK(eventfd(1, 0)), set = epoll_with(counter, EPOLLIN);
    EXPECT(set_up(0), 0);
    io_uring_prep_poll_multishot(io_uring_get_sqe(&ring), set, POLLIN);
    EXPECT(complete(), POLLIN);
    OK(close(counter));
    OK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event));
    for (int round = 0; round < 20; round++) {
        io_uring_cq_advance(&ring, io_uring_cq_ready(&ring));
        FAR(give, 1);
        EXPECT(poll(&(struct pollfd){ring.ring_fd, POLLIN, 0}, 1, 700), 1); /* a stall would take longer */
        EXPECT(epoll_wait(set, &event, 1, 0), 1);
        TAKE(fd, 1);
        EXPECT(epoll_wait(set, &event, 1, 0), 0);
    }
}

CASE(denied_ring_of_liburing, NEEDS_DENIAL | FAST)
{
    EXPECT(set_up(0), -ENOSYS);
}
