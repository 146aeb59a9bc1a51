/* Learns from a destination's earlier connections when to move the next. A destination is the address that a client
 * connects to, or that a server listens at. The two ends see the same connections, and so come to the same decision.
 * Under the control lock. */
#ifndef SDP_CONNECTION_HISTORY_H
#define SDP_CONNECTION_HISTORY_H

#include "sdp_core/connection/connection.h"

/* For a connection's `lesson`; never 0. */
uint64_t history_key(enum role role, const union address *server);

/* For a new connection whose move_after adapts: after how many calls it should move. The rest ignore other ones. */
uint32_t history_advise(struct connection *connection, uint64_t now);

/* Its destination's connections keep coming, and would gain by a move that needs no handshake. */
bool history_expects_more(const struct connection *connection);

void history_note_move(struct connection *connection, const struct channel *channel);
void history_note_failure(struct connection *connection, enum reason reason, uint64_t now);
void history_note_end(struct connection *connection);

/* For a moved connection, which must count although it stays open. Returns when to call again. */
uint64_t history_note_progress(struct connection *connection, uint64_t now);

#endif
