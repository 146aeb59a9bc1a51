/* Learns from a destination's earlier connections when to move the next. A client's destination is the server's address
 * and port; a server's is that and the client's host. The two ends see the same connections, and so come to the same
 * decision. Under the control lock. */
#ifndef SDP_CONNECTION_HISTORY_H
#define SDP_CONNECTION_HISTORY_H

#include "sdp_core/connection/connection.h"

/* For a new connection: after how many calls it should move. The rest ignore one that this was not asked of. */
uint32_t history_advise(struct connection *connection, uint64_t now);

void history_note_move(struct connection *connection, const struct path *path);
void history_note_failure(struct connection *connection, enum reason reason, uint64_t now);
void history_note_end(struct connection *connection);

/* For a moved connection, which must count although it stays open. Returns when to call again. */
uint64_t history_note_progress(struct connection *connection, uint64_t now);

#endif
