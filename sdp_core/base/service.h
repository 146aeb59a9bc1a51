/* The service thread: an event loop that answers peers while the program is busy elsewhere. Callbacks run on it under
 * the control lock, never during a fork, and may be spurious. Only they may call malloc. */
#ifndef SDP_BASE_SERVICE_H
#define SDP_BASE_SERVICE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "sdp_core/base/list.h"

/* A descriptor from own_fd.h, kept in `fd`. Level-triggered unless `events` says otherwise. */
struct watch {
    int fd;
    uint32_t events; /* as registered; 0 at first */
    void (*ready)(struct watch *watch, uint32_t events);
    LIST_ENTRY(watch) postponed;
};

struct timer {
    void (*due)(struct timer *timer);
    uint64_t at; /* 0 while not set */
    LIST_ENTRY(timer) link;
};

/* Work that any thread can ask for, under any lock. It must outlive its last request: keep it static or in a pool. */
struct work_item {
    void (*run)(struct work_item *work);
    atomic_uint queued_in; /* a generation of the process, or 0 */
    struct work_item *next;
};

/* Once, under no lock, and after the allocator has set itself up. */
void service_prepare(void);

/* Under the control lock. */
bool service_start(void);
bool service_running(void);
bool service_is_this_thread(void);
bool watch_set(struct watch *watch, uint32_t events); /* 0: stop watching */
void watch_close(struct watch *watch);                /* stops watching, and closes the descriptor if it is open */
void timer_set(struct timer *timer, uint64_t at);     /* may fire an eighth late; NEVER cancels */
bool service_evict(int fd);                           /* own_fd_evict, keeping any watch */

/* Before a callback opens a descriptor: see fd_gate.h. Always true if `is_urgent`, or on a thread of the program's.
 * Otherwise the callback postpones its watch or timer, which fires again when it may. */
bool service_may_open(bool is_urgent);
void watch_postpone(struct watch *watch);
void timer_postpone(struct timer *timer);

/* From any thread while the service runs. */
void work_schedule(struct work_item *work);
void work_schedule_within(struct work_item *work, uint64_t span); /* spares a wake-up if one is due by then */
/* Runs the work item on edges of a descriptor that is not ours. `operation` is epoll_ctl's. */
void work_schedule_on_events(struct work_item *work, int operation, int fd, uint32_t events);

/* Under the control lock, which it drops meanwhile. They return when the kernel no longer counts the thread. */
void service_stop(void);
/* A new thread, which inherits the caller's privileges, takes over all watches, timers and work. False if there can be
 * none just now: then the old one serves on. */
bool service_replace_thread(void);
/* Has the thread make a system call. Its result, or a negative errno. */
long service_call(long number, const long arguments[6]);

void service_forked(void);

#endif
