#include "sdp_core/base/blocking.h"

#include <string.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/base/thread.h"

enum { MAX_THREADS = 32 };

static void collect(struct work_item *work);

static struct slot {
    struct blocking_call *_Atomic call;
    atomic_bool has_returned;
    _Atomic long thread; /* the last, which outlasts its call by a moment */
    uint64_t serial;
} slots[MAX_THREADS];
static TAILQ_HEAD(, blocking_call) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static unsigned pending;
static uint64_t started;
static struct work_item collecting = {.run = collect};

#define for_each_slot(slot) for (struct slot * (slot) = slots; (slot) < slots + MAX_THREADS; (slot)++)

static bool thread_is_alive(const struct slot *slot)
{
    return slot->thread && !SYS(tgkill, SYS(getpid), slot->thread, 0);
}

static void make_call(struct slot *slot)
{
    struct blocking_call *call = slot->call;
    call->run(call);
    slot->has_returned = true;
    work_schedule(&collecting);
}

static void *thread_main(void *argument)
{
    struct slot *slot = argument;
    slot->thread = SYS(gettid);
    make_call(slot);
    return NULL;
}

/* A slot keeps its thread's id until that has gone. */
static struct slot *free_slot(void)
{
    struct slot *ending = NULL;
    for_each_slot (slot) {
        if (slot->call)
            continue;
        if (!thread_is_alive(slot))
            return slot;
        ending = slot;
    }
    if (ending)
        thread_await_end(ending->thread, SECOND);
    return ending;
}

static void start_waiting(void)
{
    for (struct slot *slot; !TAILQ_EMPTY(&waiting) && (slot = free_slot());) {
        struct blocking_call *call = TAILQ_FIRST(&waiting);
        slot->call = call;
        TAILQ_REMOVE(&waiting, call, link);
        slot->thread = 0;
        slot->serial = ++started;
        if (call->needs_no_fork || !service_is_this_thread() || !thread_start(thread_main, slot))
            make_call(slot);
    }
}

static void collect(struct work_item *work)
{
    (void)work;
    for_each_slot (slot) {
        if (!atomic_exchange(&slot->has_returned, false))
            continue;
        struct blocking_call *call = atomic_exchange(&slot->call, NULL);
        call->is_pending = false;
        pending--;
        call->done(call);
    }
    start_waiting();
}

void blocking_begin(struct blocking_call *call)
{
    call->is_pending = true;
    pending++;
    TAILQ_INSERT_TAIL(&waiting, call, link);
    start_waiting();
}

bool blocking_is_idle(void)
{
    return !pending;
}

void blocking_outlast_threads(void)
{
    uint64_t last = started;
    for_each_slot (slot) {
        while (slot->serial <= last && slot->call && !slot->has_returned)
            control_wait(clock_now() + MILLISECOND);
        if (slot->serial <= last && slot->thread) {
            thread_await_end(slot->thread, SECOND);
            slot->thread = 0;
        }
    }
}

void blocking_finish_all(void)
{
    for (collect(NULL); pending; collect(NULL))
        sys_sleep(100 * MICROSECOND);
    blocking_outlast_threads();
}

unsigned blocking_threads(void)
{
    unsigned count = 0;
    for_each_slot (slot)
        count += slot->call || thread_is_alive(slot);
    return count;
}

void blocking_forked(void)
{
    memset(slots, 0, sizeof slots);
    TAILQ_INIT(&waiting);
    pending = 0;
}
