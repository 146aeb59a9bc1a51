/* The library's own descriptors. They lie above the program's numbers, are close-on-exec, and cannot be closed by the
 * program. Their budget is a twentieth of RLIMIT_NOFILE. All but own_fd_is need the control lock. */
#ifndef SDP_BASE_OWN_FD_H
#define SDP_BASE_OWN_FD_H

#include <stdatomic.h>
#include <stdbool.h>

#include "sdp_core/base/reason.h"

/* Moves `fd` up and stores the new number in *home, which must stay valid: it is rewritten if the program claims the
 * number with dup2. `fd` may be a negative errno. On failure `fd` is closed and *home is -1. */
bool own_fd_adopt(int *home, long fd);

/* The same outside the budget, for what is held only briefly; and on failure `fd` stays open. */
bool own_fd_take(int *home, int fd);

/* As own_fd_take with a copy; `fd` stays open. */
bool own_fd_copy(int *home, int fd);

/* Brings one of those under the budget. False if that is spent. */
bool own_fd_charge(int fd);

/* The reason to give for a shortage: REASON_RESOURCES, unless the budget is all but spent. */
enum reason own_fd_shortage(void);

unsigned own_fd_budget(void);
unsigned own_fd_room(void); /* what is left of it */

/* Gives the descriptor in *from a new home, and sets *from to -1. */
void own_fd_rehome(int *home, int *from);

/* Closes *home, if it is open, and sets it to -1. */
void own_fd_close(int *home);

/* Gives up the claim, so that another library can close the descriptor. */
void own_fd_disown(int fd);

/* A forked child closes all of them but those marked here. */
void own_fd_keep_in_children(int fd);
void own_fd_forked(void);

bool own_fd_is(int fd);
extern atomic_int own_fd_lowest; /* none of them lies below */

/* The lowest of them from `fd` on, or -1. */
int own_fd_next(unsigned fd);

/* Frees the number for the program, and returns the descriptor's new one, or -1. */
int own_fd_evict(int fd);

/* One pointer for each descriptor, for the service thread; NULL if `fd` is not ours. It follows an eviction. */
void **own_fd_tag(int fd);

#endif
