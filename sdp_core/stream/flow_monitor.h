/* Samples a moved connection for flow.h, and acts on the verdict: disarms linger 0, returns a stalled connection, and
 * gives an idle ring's memory back. */
#ifndef SDP_STREAM_FLOW_MONITOR_H
#define SDP_STREAM_FLOW_MONITOR_H

#include "sdp_core/connection/connection.h"

/* Under the control lock. */
void flow_monitor_init(struct connection *connection);
void flow_monitor_start(struct connection *connection);
void flow_monitor_stop(struct connection *connection);
void flow_monitor_sample(struct connection *connection); /* under both direction locks too */

/* Under the outgoing lock: the program wants to send, and the window is full. */
void flow_note_blocked_writer(struct connection *connection);

/* At the first receive after a return for unread bytes. True if the program must have been waiting for them in the
 * kernel, where we cannot see. Under no lock. */
bool flow_reader_waits_unseen(struct connection *connection);

#endif
