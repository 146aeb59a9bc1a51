/* How a process on another host reports to `sdp run --summary`: over one TCP connection, which forked children share.
 * The command speaks first, so that nothing is sent to another service. Then come a hello, and a record at each change
 * of an entry. Fields are little-endian. */
#ifndef SDP_CONNECTION_SUMMARY_LINK_H
#define SDP_CONNECTION_SUMMARY_LINK_H

#include "sdp_core/connection/summary.h"

/* SUMMARY_LINK_VARIABLE holds "GREETING,SECRET,PORT,ADDRESS...", the first two in hexadecimal. */
enum { MOST_SUMMARY_ADDRESSES = 16 };

struct summary_hello {
    uint64_t secret;
    char release[24], host[72];
};

struct summary_record {
    uint64_t index;
    struct summary_entry entry;
};

/* All are called under the control lock. The first waits up to two seconds, and is false if there is nobody to report
 * to. */
bool summary_link_open(void);

/* For one record. A wait in vain, of two seconds, ends the link. */
bool summary_link_has_room(bool may_wait);
void summary_link_send(const struct summary_record *record);
void summary_link_close(void);

#endif
