/* What is particular to epoll. */
#include "tests/support/tools.h"

#define READY_NOW(set, fd) epoll_events(set, fd, 0)
#define READY_SOON(set, fd) epoll_events(set, fd, patience_ms())

static long wait_for_current(int set)
{
    return READY_SOON(set, current_end()->fd);
}

static void expect_wake_up(int set, int fd, int entry)
{
    EXPECT(READY_NOW(set, entry), 0);
    FAR_START(give_soon, 1);
    EXPECT(READY_SOON(set, entry), EPOLLIN);
    FAR_FINISH();
    RECEIVES(recv(fd, inbox, 1, MSG_DONTWAIT), 1);
}

CASE(adding_reports_what_is_there, FAST)
{
    ARRIVE(fd, 1);
    EXPECT(READY_NOW(epoll_with(fd, EPOLLIN | EPOLLOUT), fd), EPOLLIN | EPOLLOUT);
    EXPECT(READY_NOW(epoll_with(fd, EPOLLIN | EPOLLET), fd), EPOLLIN);
    TAKE(fd, 1);
}

CASE(consumed_bytes_are_not_reported, FAST)
{
    int set = epoll_with(fd, EPOLLIN | EPOLLET);
    ARRIVE(fd, 1);
    TAKE(fd, 1);
    EXPECT(READY_NOW(set, fd), 0);
}

CASE(edge_fires_once_for_each_arrival, FAST)
{
    int set = epoll_with(fd, EPOLLIN | EPOLLET);
    for (int i = 0; i < 3; i++) {
        FAR_START(give_soon, 1);
        EXPECT(READY_SOON(set, fd), EPOLLIN);
        FAR_FINISH();
        EXPECT(READY_NOW(set, fd), 0);
    }
    TAKE(fd, 3);
}

CASE(edge_reports_room_after_eagain, STALLS)
{
    int set = epoll_with(fd, EPOLLOUT | EPOLLET);
    EXPECT(READY_NOW(set, fd), EPOLLOUT);
    EXPECT(READY_NOW(set, fd), 0);
    long count = fill(fd);
    FAR_START(take_soon, count);
    EXPECT(READY_SOON(set, fd), EPOLLOUT);
    FAR_FINISH();
}

CASE(edge_reports_the_whole_state, FAST)
{
    int set = epoll_with(fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET);
    EXPECT(READY_NOW(set, fd), EPOLLOUT);
    ARRIVE(fd, 1);
    EXPECT(READY_SOON(set, fd), EPOLLIN | EPOLLOUT);
    TAKE(fd, 1);
}

CASE(edge_reports_end_of_file, ENDS)
{
    int set = epoll_with(fd, EPOLLIN | EPOLLRDHUP | EPOLLET);
    expect_wake_up(set, fd, fd);
    FAR_START(close, 0);
    EXPECT(READY_SOON(set, fd), EPOLLIN | EPOLLRDHUP);
    FAR_FINISH();
    EXPECT(recv(fd, inbox, 1, MSG_DONTWAIT), 0);
}

CASE(reset_is_reported_unasked, ENDS)
{
    int set = epoll_with(fd, 0);
    FAR(reset, 0);
    EXPECT(READY_SOON(set, fd), EPOLLERR | EPOLLHUP);
}

BODY(one_shot)
{
    uint32_t events = EPOLLIN | EPOLLONESHOT | (uint32_t)variant;
    int set = epoll_with(fd, events);
    expect_wake_up(set, fd, fd);
    ARRIVE(fd, 1);
    EXPECT(READY_NOW(set, fd), 0);
    OK(epoll_change(set, EPOLL_CTL_MOD, fd, events));
    EXPECT(READY_NOW(set, fd), EPOLLIN);
    EXPECT(READY_NOW(set, fd), 0);
    TAKE(fd, 1);
    OK(epoll_change(set, EPOLL_CTL_MOD, fd, events));
    expect_wake_up(set, fd, fd);
}
ROW(one_shot_rearms, FAST, one_shot, 0)
ROW(one_shot_edge_rearms, FAST, one_shot, EPOLLET)

CASE(spent_one_shot_stays_silent_through_a_return, ENDS)
{
    int set = epoll_with(fd, EPOLLIN | EPOLLONESHOT);
    expect_wake_up(set, fd, fd);
    FAR(give_by_stdio, 1);
    FAR(close, 0);
    EXPECT(events_soon(fd, POLLRDHUP), POLLRDHUP);
    EXPECT(READY_NOW(set, fd), 0);
    OK(epoll_change(set, EPOLL_CTL_MOD, fd, EPOLLIN));
    EXPECT(READY_NOW(set, fd), EPOLLIN);
}

CASE(changes_survive_a_return, OPEN)
{
    int changed = epoll_with(fd, EPOLLOUT);
    int emptied = epoll_with(fd, EPOLLIN);
    OK(epoll_change(changed, EPOLL_CTL_MOD, fd, EPOLLIN));
    OK(epoll_change(emptied, EPOLL_CTL_DEL, fd, 0));
    EXPECT_TRUE(fdopen(dup(fd), "r"));
    expect_wake_up(changed, fd, fd);
    ARRIVE(fd, 1);
    EXPECT(READY_NOW(emptied, fd), 0);
    TAKE(fd, 1);
}

CASE(changing_and_deleting, FAST)
{
    int set = epoll_with(fd, EPOLLIN);
    struct epoll_event event = {EPOLLOUT, {.u64 = UINT64_MAX - 1}};
    OK(epoll_ctl(set, EPOLL_CTL_MOD, fd, &event));
    event = (struct epoll_event){0};
    EXPECT(epoll_wait(set, &event, 1, 0), 1);
    EXPECT_TRUE(event.events == EPOLLOUT && event.data.u64 == UINT64_MAX - 1);
    OK(epoll_ctl(set, EPOLL_CTL_DEL, fd, NULL));
    EXPECT(READY_NOW(set, fd), 0);
    OK(epoll_change(set, EPOLL_CTL_ADD, fd, EPOLLIN));
    expect_wake_up(set, fd, fd);
}

CASE(mistakes_are_refused, FAST)
{
    struct epoll_event event;
    struct epoll_event *volatile null = NULL;
    volatile int none = 0;
    int set = epoll_with(fd, EPOLLOUT);
    EXPECT_ERROR(epoll_change(set, EPOLL_CTL_ADD, fd, EPOLLIN), EEXIST);
    EXPECT_ERROR(epoll_change(set, 9, fd, EPOLLIN), EINVAL);
    EXPECT_ERROR(epoll_change(set, EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLEXCLUSIVE), EINVAL);
    EXPECT_ERROR(epoll_ctl(set, EPOLL_CTL_MOD, fd, null), EFAULT);
    EXPECT_ERROR(epoll_wait(set, &event, none, 0), EINVAL);
    OK(epoll_change(set, EPOLL_CTL_DEL, fd, 0));
    EXPECT_ERROR(epoll_change(set, EPOLL_CTL_DEL, fd, 0), ENOENT);
    EXPECT_ERROR(epoll_change(set, EPOLL_CTL_MOD, fd, EPOLLIN), ENOENT);
    EXPECT_ERROR(epoll_change(-1, EPOLL_CTL_ADD, fd, EPOLLIN), EBADF);
    EXPECT_ERROR(epoll_change(CONTROL_FD, EPOLL_CTL_ADD, fd, EPOLLIN), EINVAL);
}

CASE(exclusive_entry, OPEN)
{
    expect_wake_up(epoll_with(fd, EPOLLIN | EPOLLEXCLUSIVE), fd, fd);
}

CASE(one_socket_in_two_sets, FAST)
{
    int sets[] = {epoll_with(fd, EPOLLIN), epoll_with(fd, EPOLLIN | EPOLLET)};
    struct task waiters[2];
    for (int i = 0; i < 2; i++)
        start_blocked_task(&waiters[i], wait_for_current, sets[i]);
    FAR(give, 1);
    for (int i = 0; i < 2; i++)
        EXPECT(finish_task(&waiters[i]), EPOLLIN);
    TAKE(fd, 1);
    OK(close(sets[0]));
    expect_wake_up(sets[1], fd, fd);
}

CASE(two_duplicates_in_one_set, FAST)
{
    struct epoll_event events[4];
    int set = epoll_with(fd, EPOLLIN);
    int copy = OK(dup(fd));
    OK(epoll_change(set, EPOLL_CTL_ADD, copy, EPOLLIN));
    ARRIVE(fd, 1);
    EXPECT(epoll_wait(set, events, 4, patience_ms()), 2);
    EXPECT(events[0].data.fd + events[1].data.fd, fd + copy);
    TAKE(fd, 1);
}

CASE(set_inside_a_set, FAST)
{
    int inner = epoll_with(fd, EPOLLIN);
    int outer = epoll_with(inner, EPOLLIN);
    for (int i = 0; i < 2; i++) {
        EXPECT(READY_NOW(outer, inner), 0);
        FAR_START(give_soon, 1);
        EXPECT(READY_SOON(outer, inner), EPOLLIN);
        FAR_FINISH();
        EXPECT(READY_NOW(inner, fd), EPOLLIN);
        EXPECT(READY_NOW(outer, inner), EPOLLIN);
        TAKE(fd, 1);
        EXPECT(READY_NOW(inner, fd), 0);
    }
}

CASE(set_watched_by_poll, FAST)
{
    int set = epoll_with(fd, EPOLLIN);
    for (int i = 0; i < 2; i++) {
        EXPECT(events_now(set, POLLIN), 0);
        FAR_START(give_soon, 1);
        EXPECT(events_soon(set, POLLIN), POLLIN);
        FAR_FINISH();
        EXPECT(READY_NOW(set, fd), EPOLLIN);
        EXPECT(events_now(set, POLLIN), POLLIN);
        TAKE(fd, 1);
        EXPECT(READY_NOW(set, fd), 0);
    }
}

static long poll_set_for_input(int set)
{
    return events_soon(set, POLLIN) == POLLIN;
}

static long select_set_for_input(int set)
{
    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(set, &readable);
    return select(set + 1, &readable, NULL, NULL, NULL);
}

/* A change of a registration has the library look at it anew. */
BODY(watch_a_changing_set)
{
    struct task watcher;
    int set = epoll_with(fd, EPOLLIN);
    start_blocked_task(&watcher, variant ? select_set_for_input : poll_set_for_input, set);
    OK(epoll_change(set, EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLRDHUP));
    sleep_us(50000);
    EXPECT(pthread_tryjoin_np(watcher.thread, NULL), EBUSY);
    FAR(give, 1);
    EXPECT(finish_task(&watcher), 1);
    EXPECT(READY_NOW(set, fd), EPOLLIN);
    TAKE(fd, 1);
}
ROW(set_without_events_does_not_end_a_poll, FAST, watch_a_changing_set, false)
ROW(set_without_events_does_not_end_a_select, FAST, watch_a_changing_set, true)

CASE(duplicated_set, FAST)
{
    int set = OK(epoll_create(1));
    int copy = OK(dup(set));
    OK(epoll_change(set, EPOLL_CTL_ADD, fd, EPOLLIN));
    expect_wake_up(copy, fd, fd);
    OK(close(set));
    EXPECT_ERROR(epoll_change(copy, EPOLL_CTL_ADD, fd, EPOLLIN), EEXIST);
    expect_wake_up(copy, fd, fd);
}

CASE(new_set_on_an_old_number_is_empty, FAST)
{
    int set = epoll_with(fd, EPOLLOUT);
    OK(close(set));
    EXPECT(epoll_create1(0), set);
    EXPECT(READY_NOW(set, fd), 0);
}

BODY(change_during_a_wait)
{
    struct task waiter;
    int set = variant == EPOLL_CTL_ADD ? OK(epoll_create1(0)) : epoll_with(fd, 0);
    start_blocked_task(&waiter, wait_for_current, set);
    OK(epoll_change(set, (int)variant, fd, EPOLLOUT));
    EXPECT(finish_task(&waiter), EPOLLOUT);
}
ROW(added_by_another_thread, FAST, change_during_a_wait, EPOLL_CTL_ADD)
ROW(changed_by_another_thread, FAST, change_during_a_wait, EPOLL_CTL_MOD)

CASE(added_by_another_thread_and_ready_later, FAST)
{
    struct task waiter;
    int set = OK(epoll_create1(0));
    start_blocked_task(&waiter, wait_for_current, set);
    OK(epoll_change(set, EPOLL_CTL_ADD, fd, EPOLLIN));
    FAR(give_soon, 1);
    EXPECT(finish_task(&waiter), EPOLLIN);
    TAKE(fd, 1);
}

CASE(closing_removes_the_entry, ENDS)
{
    int set = epoll_with(fd, EPOLLIN | EPOLLOUT);
    GIVE(fd, 1000);
    OK(close(fd));
    EXPECT(READY_NOW(set, fd), 0);
    EXPECT(FAR(take_to_end, 0), 1000);
    FAR(close, 0);
    EXPECT(epoll_events(set, fd, 3), 0);
}

CASE(entry_outlives_its_descriptor_while_a_duplicate_is_open, OPEN)
{
    int set = epoll_with(fd, EPOLLIN);
    current_end()->fd = OK(dup(fd));
    OK(close(fd));
    expect_wake_up(set, current_end()->fd, fd);
}

static int early_set;

static void register_early(int fd)
{
    early_set = epoll_with(fd, EPOLLIN);
}

CASE(registered_before_connect, UNCONNECTED | ONE_ROLE | FAST)
{
    fd = open_connection((struct opening){.prepare = register_early});
    expect_wake_up(early_set, fd, fd);
}

CASE(small_array_serves_all_in_turn, UNCONNECTED | FAST)
{
    enum { COUNT = 4 };
    int set = OK(epoll_create1(0));
    for (int i = 0; i < COUNT; i++)
        OK(epoll_change(set, EPOLL_CTL_ADD, open_connection((struct opening){0}), EPOLLOUT));
    uint64_t seen = 0;
    for (int i = 0; i < COUNT; i++) {
        struct epoll_event event;
        EXPECT(epoll_wait(set, &event, 1, 0), 1);
        seen |= 1UL << event.data.fd;
    }
    EXPECT(__builtin_popcountl(seen), COUNT);
}

CASE(only_the_ready_one_of_many, UNCONNECTED | FAST)
{
    enum { COUNT = 8 };
    int set = OK(epoll_create1(0));
    for (int i = 0; i < COUNT; i++)
        OK(epoll_change(set, EPOLL_CTL_ADD, open_connection((struct opening){0}), EPOLLIN));
    for (int i = 0; i < 2 * COUNT; i++) {
        use_connection((int)random_below(COUNT));
        FAR_START(give, 1);
        EXPECT(wait_for_current(set), EPOLLIN);
        FAR_FINISH();
        TAKE(current_end()->fd, 1);
    }
}

CASE(busy_socket_starves_no_listener, FAST)
{
    int port;
    int listener = open_listener(NATIVE, &port);
    int set = epoll_with(fd, EPOLLOUT);
    OK(epoll_change(set, EPOLL_CTL_ADD, listener, EPOLLIN));
    begin_connection();
    FAR(connect, port);
    use_connection(0);
    struct epoll_event event = {0};
    for (long start = now_us(); event.data.fd != listener;) {
        EXPECT(epoll_wait(set, &event, 1, -1), 1);
        EXPECT_RANGE(now_us() - start, 0, patience_ms() * 1000L);
    }
}

static long wait_for_one_event(int set)
{
    return epoll_wait(set, &(struct epoll_event){0}, 1, -1);
}

/* The kernel keeps a closed set for its waiter, who leaves only after a new set has been made. */
CASE(waiter_outlasts_its_set, FAST)
{
    struct task waiter;
    int ends[2];
    OK(pipe(ends));
    int set = epoll_with(ends[0], EPOLLIN);
    start_blocked_task(&waiter, wait_for_one_event, set);
    OK(close(set));
    set = OK(epoll_create1(0));
    EXPECT(write(ends[1], "", 1), 1);
    EXPECT(finish_task(&waiter), 1);
    OK(epoll_change(set, EPOLL_CTL_ADD, fd, EPOLLIN));
    OK(epoll_change(set, EPOLL_CTL_DEL, fd, 0));
    ARRIVE(fd, 1);
    start_blocked_task(&waiter, wait_for_one_event, set);
    OK(epoll_change(set, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLET));
    EXPECT(finish_task(&waiter), 1);
    TAKE(fd, 1);
}

static long writes_of_this_thread(void)
{
    char text[512] = "";
    int file = OK(open("/proc/thread-self/io", O_RDONLY));
    OK(read(file, text, sizeof text - 1));
    OK(close(file));
    const char *field = strstr(text, "syscw:");
    EXPECT_TRUE(field);
    return strtol(field + strlen("syscw:"), NULL, 10);
}

/* Were the waiter still counted, each call would write to an eventfd to wake it. */
CASE(cancelled_waiter_is_forgotten, FAST)
{
    struct task waiter;
    int set = OK(epoll_create1(0));
    start_blocked_task(&waiter, wait_for_one_event, set);
    cancel_task(&waiter);
    OK(epoll_change(set, EPOLL_CTL_ADD, fd, EPOLLOUT));
    long before = writes_of_this_thread();
    for (int i = 0; i < 10; i++)
        EXPECT(READY_NOW(set, fd), EPOLLOUT);
    EXPECT(writes_of_this_thread() - before, 0);
}
