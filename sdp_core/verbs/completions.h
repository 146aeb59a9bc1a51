/* A completion queue that many channels share, with the adapter's shared receive queue behind it. Any thread may poll
 * it, for all of them. The service thread polls when nobody else does, and wakes those who sleep. */
#ifndef SDP_VERBS_COMPLETIONS_H
#define SDP_VERBS_COMPLETIONS_H

#include "sdp_core/verbs/channel.h"

enum { BUCKETS = 256, POLL_BATCH = 16, REPOST_BATCH = 16, MAX_LATE_WAKES = 64 };

enum arming { ARMED_FOR_NOTHING, ARMED_FOR_SOLICITED, ARMED_FOR_ALL };

struct completions {
    struct lock lock;
    bool polled, had_traffic; /* since the service thread last looked; `polled` by the program */
    unsigned receives_used;   /* of the shared queue's, and not yet replaced */
    struct ibv_cq *cq;
    struct receives *receives; /* NULL if the adapter has no shared queue */
    struct ibv_wc batch[POLL_BATCH];
    struct receiver *buckets[BUCKETS];

    enum arming armed;
    unsigned waiters;    /* channels */
    unsigned unattended; /* of those, how many wait for something that no thread of the program does */
    bool has_new_waiter, probing;
    bool delegated; /* a sleeper of the program's takes the events; see cq_waiter.h */
    bool event_is_unread;
    atomic_bool was_answered;
    /* The service thread wakes after it has let go of the lock, which those that it wakes need at once. */
    bool wakes_late;
    unsigned late_count;
    struct receiver *late[MAX_LATE_WAKES];

    /* Under the control lock. */
    struct adapter *adapter;
    struct adapter_user user;
    struct ibv_comp_channel *events;
    struct watch watch;
    struct timer poll_timer;
    uint64_t next_probe, delegate_after;
    unsigned wakes_alone;
    unsigned members, size, room;
    bool failed;
    LIST_ENTRY(completions) link;
};

/* On the service thread. Reserves that many entries, and sets the receiver's queue. */
bool completions_join(struct receiver *receiver, struct adapter *adapter, unsigned entries, bool owns_receives);
/* NULL if there is none. */
struct ibv_srq *completions_shared_receives(struct completions *queue);
/* From now on the completions of its queue pair are delivered. */
void completions_attach(struct receiver *receiver);
void completions_detach(struct receiver *receiver);
/* Once the queue pair is destroyed. */
void completions_leave(struct receiver *receiver, unsigned entries);
/* Messages will come that no thread of the program sleeps for. */
void completions_attend(const struct receiver *receiver);
void completions_retire(void);
void completions_forked(void);

/* For a queue pair with receives of its own, whose notices come as sends. */
bool completions_post_own_receive(struct receiver *receiver, unsigned slot);

/* From any thread: arms for one of FOR_*; FOR_WRITER waits for `credit`. */
void completions_await(struct receiver *receiver, unsigned who, int64_t credit);

/* Sleeps until a zero-copy transfer makes progress. It may miss some, and the service thread may be waiting for a lock
 * of the caller's, so `longest` must be short. */
void completions_sleep(struct receiver *receiver, uint64_t longest);

/* If another thread is polling, that one delivers for us too. */
void completions_poll(struct receiver *receiver); /* in data.c */

/* Under the lock. */
void completions_drain(struct completions *queue); /* in data.c */
void completions_replace_receives(struct completions *queue);
void completions_notify(struct receiver *receiver, unsigned wakes);
void completions_disarm(struct receiver *receiver, unsigned who);

#endif
