/* TCP's send queue, as tcp.h measures it and the state machine reads it. */
#ifndef SDP_BASE_BACKLOG_H
#define SDP_BASE_BACKLOG_H

#include <stdbool.h>
#include <stdint.h>

enum { TINY_WINDOW = 24 };

struct backlog {
    uint64_t written, unacknowledged;
    bool window_is_tiny; /* the peer's window is open, but by less than TINY_WINDOW */
};

#endif
