/* Holders that got a socket by SCM_RIGHTS or across exec share no memory with us, but they do share the socket. So each
 * family of forked holders keeps a mark on it: a lock on one byte, of the kind that belongs to the open file and so
 * outlasts any process. A giver adds a mark for the receiver, which takes it as its own. A family removes its mark when
 * its last member lets go, and may move the connection only while there is no other. A receiver without the library,
 * or a holder that is killed, leaves a mark for good. All under the control lock. */
#ifndef SDP_CONNECTION_MARKS_H
#define SDP_CONNECTION_MARKS_H

#include "sdp_core/connection/connection.h"

enum passage { BY_MESSAGE, BY_EXEC };

/* The giver's side. False if the socket cannot be marked, or has a mark from this process already. */
bool marks_offer(struct connection *connection, enum passage passage);
void marks_withdraw(struct connection *connection, enum passage passage); /* the socket has not gone after all */

/* The receiver's: the mark that process `giver` has left for it, now taken; or 0. Needs no lock. */
uint64_t marks_accept(int fd, enum passage passage, long giver);
enum role marks_role(uint64_t mark);

enum reason marks_obstacle(struct connection *connection);
void marks_remove(struct connection *connection); /* the family is letting go */

/* The process is confining itself, and can make no more system calls of ours. */
void marks_abandon(void);

#endif
