/* What a plug-in does with liburing, besides its inline functions. */
#ifndef SDP_TESTS_URING_PLUG_IN_H
#define SDP_TESTS_URING_PLUG_IN_H

#include <liburing.h>

struct uring_calls {
    int (*set_up)(struct io_uring *ring, unsigned flags);
    int (*complete)(struct io_uring *ring); /* submits all requests, and gives the result of the last to end */
    __typeof__(io_uring_register_files) *register_files;
    __typeof__(io_uring_queue_exit) *end;
};

#endif
