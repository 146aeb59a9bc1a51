/* Where `sdp` finds things in the memory of a process, which may have no thread to ask. The library only declares this,
 * so it costs nothing. Only the same release may follow the pointers. */
#ifndef SDP_PROCESS_MEMORY_INDEX_H
#define SDP_PROCESS_MEMORY_INDEX_H

#include "sdp_core/base/totals.h"
#include "sdp_core/connection/orders.h"

#define MEMORY_INDEX_MARK "libsdp memory index"

struct memory_index {
    char mark[sizeof MEMORY_INDEX_MARK], release[20];
    size_t connection_size;
    const atomic_uint *table_size;
    void *_Atomic *_Atomic const *table_slots; /* a connection or NULL for each descriptor */
    const struct process_stats *stats;
    const struct shared_totals *totals;
    struct mailbox *mailbox;
    const atomic_int *own_fd_lowest;
};

#endif
