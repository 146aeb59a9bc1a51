/* One of the program's epoll sets. A managed connection's registration is adopted: taken out of the kernel's set and
 * kept here. The kernel's set holds entries of ours instead: doorbells, and an inner set with those sockets and an
 * alarm. Only active registrations are looked at; an idle one is armed and dropped until something wakes it. */
#ifndef SDP_POLL_EPOLL_SET_H
#define SDP_POLL_EPOLL_SET_H

#include <sys/epoll.h>

#include "sdp_core/connection/connection.h"
#include "sdp_core/sleep/doorbell.h"
#include "sdp_core/sleep/wait.h"

/* In the program's set, the data of the inner set. The numbers that follow it are those of the doorbells. In the inner
 * set the data is a stream; the alarm has none. */
#define EPOLL_SET_TAG UINT64_C(0xd5b1e9a7c3f08d26)
enum { EPOLL_SET_MOST_DOORBELLS = 4096 };

TAILQ_HEAD(registration_list, registration);

struct registration {
    struct epoll_set *set;
    struct connection *connection;
    int fd;
    LIST_ENTRY(registration) of_set, of_connection;

    struct watcher watcher; /* linked while adopted */
    atomic_bool is_woken;
    struct registration *next_woken;

    /* Under the set's lock. */
    struct epoll_event event;
    bool adopted;
    bool present;                   /* false after EPOLL_CTL_DEL: it is kept, so that adding it again is free too */
    bool spent;                     /* a one-shot that has fired */
    struct registration_list *list; /* the set's `polled` or `ready` while it is active, else `relayed` or NULL */
    TAILQ_ENTRY(registration) of_list;
    unsigned idle_calls;
    uint64_t ready_since; /* 0 if it is not known to be ready, or not since when */
    unsigned found;       /* the events that the last scan found */
    struct registration *next_found;
    /* For edge triggering: what was last seen. */
    bool edge;
    unsigned ready, blocked_sends;
    uint64_t arrivals;
};

struct epoll_set {
    struct lock lock;
    struct registration_list polled, ready; /* the active ones; `ready` is in the order of reporting */
    struct registration_list relayed; /* armed without a doorbell: the wake-up may lag, so each call looks at them */
    struct registration *_Atomic woken;
    struct poll_throttle throttle;
    bool rings_go_first;
    bool is_sleepy; /* the last try at sleeping found nothing ready */
    bool needs_cq;  /* it has waited for a path that has no doorbells */
    bool is_shared; /* with another process, since a fork */
    bool is_behind; /* a socket that was ready before the rings has been given back to the kernel, with this data: */
    uint64_t behind_data;
    struct doorbell **doorbells;
    size_t doorbell_slots;
    uint64_t adoptions, sleeps, last_idle_call, last_harvest;

    atomic_uint references, adopted;
    atomic_bool is_observed; /* polled from outside, so its descriptor must show its readiness */
    atomic_bool wants_place; /* between two calls: a wake-up must take its place among the kernel's events */
    atomic_bool has_nested, is_inherited;

    /* Changed under the control lock and the set's. */
    int fd, inner;
    unsigned descriptors;
    LIST_HEAD(, registration) registrations;
    LIST_ENTRY(epoll_set) link;

    /* These outlast the set: one who sleeps in the kernel holds no reference, and nor does a doorbell. */
    atomic_uint sleepers;
    struct alarm alarm;
};

/* Under the control lock. */
struct epoll_set *epoll_set_create(int fd);
void epoll_set_rehome(struct epoll_set *set, int fd);
void epoll_set_close(struct epoll_set *set);                      /* its last descriptor is about to be closed */
void epoll_set_hand_over(struct epoll_set *set, enum reason why); /* return_begin for good, for all in it */
void epoll_sets_follow(struct connection *connection);            /* its mode or its channel has changed */
bool epoll_sets_know(const struct stream *stream, int fd);
void epoll_sets_forget(struct stream *stream, int fd); /* the descriptor is about to be closed */
void epoll_sets_before_fork(void);
void epoll_sets_forked(void);
unsigned epoll_sets_count_descriptors(void);

/* With signals not deferred; as the system calls, with a negative errno. */
long epoll_set_control(struct epoll_set *set, int operation, int fd, struct connection *connection,
                       const struct epoll_event *event);
long epoll_set_wait(struct epoll_set *set, struct epoll_event *events, int capacity, struct wait *wait);

/* Before a wait in the kernel on the set's descriptor, or on a set that holds it. */
void epoll_set_observe(struct epoll_set *set);
void epoll_sets_refresh_observed(void);

/* After such a wait has found `fd` readable: false if that was only news for us, and nothing for the program. */
bool epoll_set_confirm_readable(struct epoll_set *set, int fd);

/* Before a forked child's first wait on the set: connection_claim for all that is in it. */
void epoll_set_claim(struct epoll_set *set);

/* After a wait in the kernel: takes in what our entries among its events have to tell, and removes them. Returns how
 * many are left. */
int epoll_set_absorb(struct epoll_set *set, struct epoll_event *events, int count);

/* Takes the calling thread off `sleepers`, also when it is cancelled. */
void epoll_set_end_sleep(void *set);

/* Between the files of this folder. All but the first need the set's lock. */
void epoll_set_release(void *set);
void epoll_set_activate(struct registration *registration);
void epoll_set_deactivate(struct registration *registration);
void epoll_set_collect_woken(struct epoll_set *set);
void epoll_set_harvest(struct epoll_set *set); /* activates all that the inner set or a doorbell has news of */
/* Before epoll_ctl gives the registration these events: if they are there already, it is ready from now. */
void epoll_set_note_interest(struct registration *registration, uint32_t events);
/* Gives all that is ready by now its place in the ready list, for events that have no stamp to be sorted by later. */
void epoll_set_fix_order(struct epoll_set *set);
/* Reports what is ready, without asking the kernel for wake-ups. With `counts_idle` it counts as one call. */
int epoll_set_scan(struct epoll_set *set, struct epoll_event *events, int capacity, bool counts_idle);
/* Arms and drops all that have nothing to report. True if none is left. */
bool epoll_set_put_all_to_rest(struct epoll_set *set);

bool epoll_doorbells_hang(void *set, struct doorbell *doorbell);
void epoll_doorbells_answer(struct epoll_set *set, uint64_t tag); /* the kernel has reported it */
void epoll_doorbells_sweep(struct epoll_set *set);                /* answers all that have rung, without asking it */
void epoll_doorbells_share(struct epoll_set *set);
void epoll_doorbells_take_down(struct epoll_set *set);

static inline bool epoll_set_has_active(const struct epoll_set *set)
{
    return !TAILQ_EMPTY(&set->ready) || !TAILQ_EMPTY(&set->polled);
}

/* To the back of the list, or with NULL to none. */
static inline void epoll_set_move_to(struct registration *registration, struct registration_list *list)
{
    if (registration->list)
        TAILQ_REMOVE(registration->list, registration, of_list);
    if (list)
        TAILQ_INSERT_TAIL(list, registration, of_list);
    registration->list = list;
}

/* A level-triggered entry of ours keeps its place in the kernel's ready list until the kernel finds it idle. Later
 * wake-ups must not inherit that place. */
static inline void epoll_set_vacate_place(const struct epoll_set *set)
{
    sys_poll_now(set->fd, POLLIN);
}

/* Lets those who sleep on the set see what has become active. */
static inline void epoll_set_wake_sleepers(struct epoll_set *set)
{
    if (set->sleepers || set->is_observed)
        alarm_ring(&set->alarm);
}

#endif
