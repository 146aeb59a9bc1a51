/* Bringing a connection to a move: growing busy, looking for the peer, and trying again after a return. */
#ifndef SDP_CONNECTION_MOVE_H
#define SDP_CONNECTION_MOVE_H

#include "sdp_core/base/clock.h"
#include "sdp_core/connection/connection.h"
#include "sdp_core/sleep/wait.h"

/* Under the control lock, when the rules have allowed a new connection to move. */
void move_begin_counting(struct connection *connection);

/* Under the control lock: the connection is managed until `attempt`, which belongs to no path, is taken away or closed.
 * A reason if it cannot be. */
enum reason move_wait_for(struct connection *connection, struct channel *attempt);

/* The countdown has run out. Under no lock; keeps errno. */
void move_consider(struct connection *connection);

/* Under the control lock, on any thread: does whatever is due. The connection may be gone afterwards. */
void move_process(struct connection *connection);

/* Under the control lock: how an attempt ends. */
void move_opened(struct connection *connection, struct channel *channel);
void move_failed(struct connection *connection, enum reason reason);

/* A peer under `sdp` sends nothing until the move, so a connection that stays silent must try it unasked. There may be
 * no service thread yet, so waiters do it: this moves those that are due, and sets wait_wakes_by. */
uint64_t move_check_silent(uint64_t now);

/* For every wait, also one that is too busy to sleep. Under no lock. */
static inline void move_silent_connections(void)
{
    if (UNLIKELY(atomic_load_explicit(&wait_wakes_by, memory_order_relaxed) != NEVER))
        move_check_silent(clock_now());
}

#define MAIN_THREAD_ENDED "the end of the main thread" /* the one unusual call that halts a process */

/* Under the control lock. While any reason is set, no move begins. */
void move_halt(enum reason reason);
bool move_is_halted(void);

#endif
