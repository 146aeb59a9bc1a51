#include "sdp_core/base/service.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/fd_gate.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/seccomp.h"
#include "sdp_core/base/thread.h"

#define LOADING_TIME (5 * SECOND)
#define DISTANT_TIME (200 * MILLISECOND)
enum { BATCH = 64, WORK_BATCH = 16 };

static void bell_rang(struct watch *watch, uint32_t events);

static _Atomic enum { STOPPED, RUNNING, STOPPING } state;
static int poller = -1;
static struct watch bell = {.fd = -1, .ready = bell_rang};
/* Threads are numbered from 0, and serve in turn: each begins when the one before it has ended. */
static _Atomic uint32_t threads_started, threads_running, threads_ended;
static long last_ended_id;
static _Thread_local bool on_service_thread;
static LIST_HEAD(, timer) due_timers, postponed_timers;
/* Thousands of idle connections each have a distant timer, which the near ones of a move must not make us walk. */
static struct timer_list {
    LIST_HEAD(, timer) timers;
    uint64_t next_due;
} near = {.next_due = NEVER}, distant = {.next_due = NEVER};
static LIST_HEAD(, watch) postponed_watches;
static _Atomic uint64_t next_due = NEVER;
static atomic_bool bell_was_spared;
static struct work_item *_Atomic work_queue; /* newest first */
static struct work_item *backlog;            /* taken from there, oldest first */

/* Held while callbacks run. A fork takes it before the allocator's locks, which a callback may need. */
static pthread_mutex_t working = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool is_forking;

static void ring_bell(void)
{
    SYS(write, bell.fd, &(uint64_t){1}, sizeof(uint64_t));
}

static void bell_rang(struct watch *watch, uint32_t events)
{
    (void)events;
    SYS(read, watch->fd, &(uint64_t){0}, sizeof(uint64_t));
}

/* An event names its watch by descriptor, as the watch may be gone by the time the event is handled. */
static long register_watch(int operation, int fd, uint32_t events)
{
    return SYS(epoll_ctl, poller, operation, fd, (&(struct epoll_event){events, {.u64 = (uint64_t)fd << 1 | 1}}));
}

static void resume_watch(struct watch *watch)
{
    LIST_REMOVE(watch, postponed);
    watch->postponed.le_prev = NULL;
    register_watch(EPOLL_CTL_MOD, watch->fd, watch->events);
}

bool watch_set(struct watch *watch, uint32_t events)
{
    if (watch->postponed.le_prev)
        resume_watch(watch);
    if (events == watch->events)
        return true;
    int operation = EPOLL_CTL_MOD;
    if (!events || !watch->events)
        operation = events ? EPOLL_CTL_ADD : EPOLL_CTL_DEL;
    if (register_watch(operation, watch->fd, events) < 0 && events)
        return false;
    watch->events = events;
    *own_fd_tag(watch->fd) = events ? watch : NULL;
    return true;
}

void watch_close(struct watch *watch)
{
    if (watch->fd < 0)
        return;
    watch_set(watch, 0);
    own_fd_close(&watch->fd);
}

bool service_evict(int fd)
{
    struct watch *watch = *own_fd_tag(fd);
    int moved = own_fd_evict(fd);
    if (moved >= 0 && watch) {
        register_watch(EPOLL_CTL_DEL, fd, 0);
        register_watch(EPOLL_CTL_ADD, moved, watch->events);
    }
    return moved >= 0;
}

void timer_set(struct timer *timer, uint64_t at)
{
    if (timer->at)
        LIST_REMOVE(timer, link);
    timer->at = 0;
    if (at == NEVER)
        return;
    /* Rounding makes distant timers fall due together, so that few walks of the list serve thousands. */
    uint64_t left = clock_left(at, clock_now()), grain = UINT64_C(1) << (63 - __builtin_clzll(left / 8 + 1));
    timer->at = (at + grain) & ~(grain - 1);
    struct timer_list *list = left < DISTANT_TIME ? &near : &distant;
    LIST_INSERT_HEAD(&list->timers, timer, link);
    list->next_due = least(list->next_due, timer->at);
    if (timer->at < next_due) {
        next_due = timer->at;
        if (!on_service_thread)
            ring_bell();
    }
}

bool service_may_open(bool is_urgent)
{
    if (on_service_thread && is_urgent)
        fd_gate_take_anyway(&bell.fd);
    return !on_service_thread || is_urgent || fd_gate_take(&bell.fd);
}

void watch_postpone(struct watch *watch)
{
    if (watch->postponed.le_prev)
        return;
    register_watch(EPOLL_CTL_MOD, watch->fd, EPOLLONESHOT); /* a hang-up cannot be masked */
    LIST_INSERT_HEAD(&postponed_watches, watch, postponed);
}

void timer_postpone(struct timer *timer)
{
    timer_set(timer, NEVER);
    timer->at = NEVER;
    LIST_INSERT_HEAD(&postponed_timers, timer, link);
}

static bool has_postponed(void)
{
    return !LIST_EMPTY(&postponed_watches) || !LIST_EMPTY(&postponed_timers);
}

/* One at a time, as a thread of the program's may be waiting to leave. */
static void run_postponed(void)
{
    struct watch *watch = LIST_FIRST(&postponed_watches);
    struct timer *timer = LIST_FIRST(&postponed_timers);
    if (watch) {
        resume_watch(watch);
        watch->ready(watch, 0);
    } else {
        timer_set(timer, NEVER);
        timer->due(timer);
    }
}

/* A thread of the program's waits for one callback at most. */
static void after_callback(void)
{
    fd_gate_release();
    control_yield();
}

static void collect_due_timers(struct timer_list *list, uint64_t now)
{
    if (now < list->next_due)
        return;
    list->next_due = NEVER;
    list_for_each (timer, LIST_FIRST(&list->timers), link.le_next) {
        if (timer->at > now) {
            list->next_due = least(list->next_due, timer->at);
        } else {
            LIST_REMOVE(timer, link);
            LIST_INSERT_HEAD(&due_timers, timer, link);
        }
    }
}

static void run_timers(uint64_t now)
{
    collect_due_timers(&near, now);
    collect_due_timers(&distant, now);
    next_due = least(near.next_due, distant.next_due);
    while (!LIST_EMPTY(&due_timers)) {
        struct timer *timer = LIST_FIRST(&due_timers);
        timer_set(timer, NEVER);
        timer->due(timer);
        after_callback();
    }
}

/* A fork may catch another thread with an item marked, but not yet in the queue. So no mark counts in the child. */
static unsigned generation = 1;

/* True if the service thread may not know of any request. */
static bool queue_work(struct work_item *work)
{
    if (atomic_exchange(&work->queued_in, generation) == generation)
        return bell_was_spared;
    struct work_item *first = work_queue;
    do
        work->next = first;
    while (!atomic_compare_exchange_weak(&work_queue, &first, work));
    return !first || bell_was_spared;
}

void work_schedule(struct work_item *work)
{
    if (queue_work(work) && !on_service_thread) {
        bell_was_spared = false;
        ring_bell();
    }
}

void work_schedule_within(struct work_item *work, uint64_t span)
{
    /* Set first, so that whoever finds this request in the queue rings. */
    bell_was_spared = true;
    queue_work(work);
    if (next_due > clock_now() + span)
        ring_bell();
}

void work_schedule_on_events(struct work_item *work, int operation, int fd, uint32_t events)
{
    SYS(epoll_ctl, poller, operation, fd, (&(struct epoll_event){events | EPOLLET, {.ptr = work}}));
}

/* The oldest request, or NULL. */
static struct work_item *next_work(void)
{
    if (!backlog) {
        list_for_each (work, atomic_exchange(&work_queue, NULL), next) {
            work->next = backlog;
            backlog = work;
        }
    }
    struct work_item *work = backlog;
    if (work) {
        backlog = work->next;
        work->queued_in = 0;
    }
    return work;
}

/* Only a few at a time: in a burst of connections, handshakes under way must finish before more begin. */
static void run_work(void)
{
    struct work_item *work;
    for (int count = 0; count < WORK_BATCH && (work = next_work()); count++) {
        work->run(work);
        after_callback();
    }
}

static void dispatch(const struct epoll_event *event)
{
    if (event->data.ptr && !(event->data.u64 & 1)) {
        work_schedule(event->data.ptr);
        return;
    }
    void **tag = own_fd_tag((int)(event->data.u64 >> 1));
    struct watch *watch = tag ? *tag : NULL;
    if (watch)
        watch->ready(watch, event->events);
    after_callback();
}

static void end_turn(void)
{
    last_ended_id = SYS(gettid);
    threads_ended++;
    SYS(futex, &threads_ended, FUTEX_WAKE_PRIVATE, INT32_MAX);
    control_announce();
}

static void *serve(void *argument)
{
    uint32_t number = (uint32_t)(uintptr_t)argument;
    struct epoll_event events[BATCH] = {0};
    on_service_thread = true;
    threads_running++;
    SYS(prctl, PR_SET_NAME, "libsdp");
    for (uint32_t ended; (ended = threads_ended) != number;)
        SYS(futex, &threads_ended, FUTEX_WAIT_PRIVATE, ended);
    for (long count = 0;;) {
        pthread_mutex_lock(&working);
        control_lock_for_service();
        for (long i = 0; i < count; i++)
            dispatch(&events[i]);
        run_work();
        uint64_t now = clock_now();
        /* A deadline must not pass only because its answer is still in our queue. */
        if (now >= next_due && (count < BATCH || now - next_due > SECOND))
            run_timers(now);
        bool resumes = has_postponed() && fd_gate_take(&bell.fd);
        if (resumes)
            run_postponed();
        if (!has_postponed())
            fd_gate_withdraw();
        after_callback();
        bool has_work = work_queue || backlog || (resumes && has_postponed());
        int timeout = has_work ? 0 : clock_milliseconds(clock_left(next_due, clock_now()));
        bool finished = threads_started != number + 1 || (state == STOPPING && !has_work);
        if (finished)
            end_turn();
        int fd = poller;
        control_unlock();
        pthread_mutex_unlock(&working);
        if (finished)
            return NULL;
        count = SYS(epoll_pwait, fd, events, BATCH, timeout);
    }
}

static void pause_for_fork(void)
{
    deferral_enter_and_lock(&working);
    /* Not for ever: the load may be waiting for the loader's lock, which a constructor that forks has. */
    for (uint64_t deadline = clock_now() + LOADING_TIME; fd_gate_is_loading() && clock_now() < deadline;)
        sys_sleep(100 * MICROSECOND);
    /* A thread that is still starting may hold a lock of a sanitizer's, which the child would never get. */
    for (uint64_t deadline = clock_now() + SECOND;
         (int32_t)(threads_started - threads_running) > 0 && clock_now() < deadline;)
        sys_sleep(10 * MICROSECOND);
    is_forking = true;
    deferral_begin_fork();
}

static void resume_after_fork(void)
{
    deferral_end_fork();
    is_forking = false;
    pthread_mutex_unlock(&working);
    deferral_leave();
}

void service_prepare(void)
{
    thread_prepare();
    pthread_atfork(pause_for_fork, resume_after_fork, resume_after_fork);
}

static bool create_thread(void)
{
    bool created = thread_start(serve, (void *)(uintptr_t)threads_started);
    threads_started += created;
    return created;
}

static void close_descriptors(void)
{
    watch_close(&bell);
    own_fd_close(&poller);
}

bool service_start(void)
{
    if (state != STOPPED || deferral_in_handler())
        return state == RUNNING;
    if (!seccomp_examine())
        return false;
    /* Descriptors first: with a second thread, growing the kernel's table takes an RCU grace period. */
    if (own_fd_adopt(&poller, SYS(epoll_create1, EPOLL_CLOEXEC)) &&
        own_fd_adopt(&bell.fd, SYS(eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK)) && watch_set(&bell, EPOLLIN) &&
        create_thread())
        state = RUNNING;
    else
        close_descriptors();
    return state == RUNNING;
}

bool service_running(void)
{
    return state == RUNNING;
}

bool service_is_this_thread(void)
{
    return on_service_thread;
}

static void await_threads(uint32_t count)
{
    ring_bell();
    while ((int32_t)(threads_ended - count) < 0)
        control_wait(clock_now() + SECOND);
    thread_await_end(last_ended_id, SECOND);
}

bool service_replace_thread(void)
{
    if (state != RUNNING)
        return true;
    if (deferral_in_handler() || !create_thread())
        return false;
    await_threads(threads_started - 1);
    return true;
}

struct call {
    struct work_item work;
    long number, result;
    const long *arguments;
    bool is_done;
};

static void make_call(struct work_item *work)
{
    struct call *call = CONTAINER_OF(work, struct call, work);
    const long *a = call->arguments;
    call->result = sys_call(call->number, a[0], a[1], a[2], a[3], a[4], a[5]);
    call->is_done = true;
    control_announce();
}

long service_call(long number, const long arguments[6])
{
    struct call call = {.work.run = make_call, .number = number, .arguments = arguments};
    if (state != RUNNING)
        return -ESRCH;
    work_schedule(&call.work);
    while (!call.is_done)
        control_wait(clock_now() + SECOND);
    return call.result;
}

void service_stop(void)
{
    if (state != RUNNING)
        return;
    state = STOPPING;
    await_threads(threads_started);
    close_descriptors();
    state = STOPPED;
}

void service_forked(void)
{
    state = STOPPED;
    threads_started = threads_running = threads_ended = 0;
    if (!is_forking) /* a fork without handlers may have caught the thread at work */
        pthread_mutex_init(&working, NULL);
    poller = bell.fd = -1;
    bell.events = 0;
    while (!LIST_EMPTY(&near.timers))
        timer_set(LIST_FIRST(&near.timers), NEVER);
    while (!LIST_EMPTY(&distant.timers))
        timer_set(LIST_FIRST(&distant.timers), NEVER);
    while (!LIST_EMPTY(&due_timers))
        timer_set(LIST_FIRST(&due_timers), NEVER);
    while (!LIST_EMPTY(&postponed_timers))
        timer_set(LIST_FIRST(&postponed_timers), NEVER);
    LIST_INIT(&postponed_watches);
    fd_gate_forked();
    next_due = near.next_due = distant.next_due = NEVER;
    work_queue = backlog = NULL;
    generation++;
}
