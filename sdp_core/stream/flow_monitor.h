/* Samples a moved connection for flow_clock.h, and acts on the verdict: disarms linger 0, returns a stalled connection,
 * and gives an idle ring's memory back. */
#ifndef SDP_STREAM_FLOW_MONITOR_H
#define SDP_STREAM_FLOW_MONITOR_H

#include "sdp_core/stream/stream.h"

/* Under the control lock. */
void flow_monitor_init(struct stream *stream);
void flow_monitor_start(struct stream *stream);
void flow_monitor_stop(struct stream *stream);
void flow_monitor_sample(struct stream *stream); /* under both direction locks too */

/* Under the outgoing lock: the program wants to send, and the window is full. */
void flow_note_blocked_writer(struct stream *stream);

/* Under the incoming lock, in a receive that finds writer_is_blocked set. */
void flow_note_read_beside_writer(struct stream *stream);

/* At the first receive after a return for unread bytes. True if the program must have been waiting for them in the
 * kernel, where we cannot see. Under no lock. */
bool flow_reader_waits_unseen(struct stream *stream, bool is_returning);

#endif
