/* Calls made on a small stack, as a coroutine has. */
#include <sys/sendfile.h>
#include <ucontext.h>

#include "tests/support/tools.h"

/* Half of a 16 KiB fiber is left to the program. */
enum { MOST_USED = 8 * KIB, UNTOUCHED = 0xa5, MANY = 900 };

static struct {
    void (*function)(int fd);
    int fd;
} work;

static void do_work(void)
{
    work.function(work.fd);
}

static long stack_used_by(void (*function)(int fd), int fd)
{
    static unsigned char stack[256 * KIB];
    ucontext_t home, fiber;
    size_t untouched = 0;
    work.function = function;
    work.fd = fd;
    memset(stack, UNTOUCHED, sizeof stack);
    OK(getcontext(&fiber));
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    fiber.uc_link = &home;
    makecontext(&fiber, do_work, 0);
    OK(swapcontext(&home, &fiber));
    while (stack[untouched] == UNTOUCHED)
        untouched++;
    return (long)(sizeof stack - untouched);
}

static void send_a_file(int fd)
{
    FAR_START(take_soon, MIB);
    SENDS(sendfile(fd, outgoing_file(MIB), &(off_t){0}, MIB), MIB);
    FAR_FINISH();
}

/* Returns select's first argument. */
static int select_many(int fd, fd_set *set)
{
    int ends[2], last = 0;
    OK(pipe(ends));
    FD_ZERO(set);
    FD_SET(fd, set);
    for (int i = 0; i < MANY; i++) {
        last = OK(dup(ends[0]));
        FD_SET(last, set);
    }
    return last + 1;
}

static void select_among_many(int fd)
{
    fd_set set;
    int count = select_many(fd, &set);
    FAR_START(give_soon, 1);
    EXPECT(select(count, &set, NULL, NULL, NULL), 1);
    EXPECT_TRUE(FD_ISSET(fd, &set));
    FAR_FINISH();
    TAKE(fd, 1);
}

static void wait_in_each_way(int fd)
{
    FAR_START(give_soon, 1);
    EXPECT(epoll_events(epoll_with(fd, EPOLLIN), fd, -1), EPOLLIN);
    FAR_FINISH();
    EXPECT(events_soon(fd, POLLIN), POLLIN);
    FAR_START(give_soon, 1);
    TAKE(fd, 2);
    FAR_FINISH();
}

static void open_the_first_socket(int fd)
{
    (void)fd;
    open_connection((struct opening){0});
}

static void fork_and_return(int fd)
{
    LOAD_BOTH_WAYS(fd);
    pid_t child = OK(fork());
    if (!child)
        _exit(0);
    expect_success(child);
    EXPECT_TRUE(fdopen(fd, "r"));
    UNLOAD_BOTH_WAYS(fd);
}

BODY(on_a_fiber)
{
    EXPECT_RANGE(stack_used_by((void (*)(int))variant, fd), 1, MOST_USED);
}
ROW(sendfile, ONE_ROLE | STALLS, on_a_fiber, send_a_file)
ROW(select_among_many, ONE_ROLE | FAST, on_a_fiber, select_among_many)
ROW(waits, ONE_ROLE | FAST, on_a_fiber, wait_in_each_way)
ROW(first_socket_and_move, UNCONNECTED | FAST, on_a_fiber, open_the_first_socket)
ROW(fork_and_return, ONE_ROLE | OPEN, on_a_fiber, fork_and_return)

static long select_for_ever(int fd)
{
    fd_set set;
    return select(select_many(fd, &set), &set, NULL, NULL, NULL);
}

CASE(long_select_can_be_cancelled, ONE_ROLE | FAST)
{
    struct task waiter;
    start_blocked_task(&waiter, select_for_ever, fd);
    cancel_task(&waiter);
}

CASE(long_pselect_takes_a_signal_under_its_mask, ONE_ROLE | FAST)
{
    fd_set set;
    sigset_t none;
    sigemptyset(&none);
    catch_signal(SIGUSR1, count_signal, 0);
    block_signal(SIGUSR1);
    OK(raise(SIGUSR1));
    EXPECT_ERROR(pselect(select_many(fd, &set), &set, NULL, NULL, NULL, &none), EINTR);
    EXPECT(signals_caught, 1);
}
